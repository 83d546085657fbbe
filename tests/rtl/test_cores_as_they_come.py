"""Interfaces, languages and file layouts of users' cores."""

import shutil
import tempfile

import numpy as np
import pytest

import twin
from twin.cosim.sources import hdl_digest
from twin.models.errors import InputError

from .own_core import CASES, CORE, QUICK, assert_halves, case, words_of

BARE = 'ports = { aresetn = "", s_axis_tready = "", m_axis_tready = "" }\n'
HEAD = "input aclk, input [15:0] s_axis_tdata, input s_axis_tvalid, output [15:0] m_axis_tdata, output m_axis_tvalid"


def quick(path, **values):
    return twin.run(twin.load(path, QUICK | values))


def latency_cycles(run):
    return round(run.summary["blocks"]["controller"]["latency_ns"]["max"] / 4)


def test_a_core_with_ap_ctrl_has_its_true_latency():
    run = twin.run(case("ap_ctrl/hs"))
    np.testing.assert_array_equal(run.action, run.sample)
    assert latency_cycles(run) == twin.budget(case("ap_ctrl/hs"), 1)["core"]["latency_cycles"] == 60


def test_a_memory_powers_up_as_zero_and_keeps_its_own_initial_values(project):
    run = twin.run(case("bram/bram"))
    np.testing.assert_array_equal(run.action, [0, *run.sample[:-1]])
    core = (CASES / "bram/bram.v").read_text().replace("module bram", "module mine")
    core = core.replace("reg p;", "reg p; initial mem[1] = 16384;").replace("[0:1]", "[`LAST:0]")
    assert (
        quick(project(core, 'defines.LAST = 1\nports = { s_axis_tready = "", m_axis_tready = "" }')).action[0]
        == 0.5
    )


@pytest.mark.parametrize("stages", [1, 5])
def test_a_strobe_without_a_valid_has_its_latency_measured(tmp_path, stages):
    copy = shutil.copytree(CASES / "strobe", tmp_path / "case")
    if stages > 1:
        (copy / "ce.v").write_text(
            "module ce(input i_clk, i_ce, input [15:0] i_sample, output [15:0] o_result); reg [79:0] line = 0;"
            "always @(posedge i_clk) line <= {line, i_ce ? i_sample : line[15:0]};"
            "assign o_result = line[79:64]; endmodule"
        )
    run = quick(copy / "ce.toml")
    np.testing.assert_array_equal(run.action, run.sample)
    assert latency_cycles(run) == stages
    assert latency_cycles(quick(copy / "ce.toml", **{"controller.latency_cycles": 9})) == 9


def test_several_channels_of_wide_words_and_crosstalk_between_them(project):
    core = """
    module mine (input aclk, input [119:0] s_axis_tdata, input s_axis_tvalid,
    output [143:0] m_axis_tdata, output m_axis_tvalid);
      for (genvar n = 0; n < 3; n = n + 1) assign m_axis_tdata[48*n+:48] = $signed(s_axis_tdata[40*n+:40]) * 64 LEAK;
      assign m_axis_tvalid = s_axis_tvalid;
    endmodule"""
    more = f"{BARE}channels = 3\nchannel = 1\nsample_bits = 36\nsample_padding_bits = 4\naction_bits = 48\n"
    more += 'action_fraction_bits = 42\nmodel = "model.py"'
    path = project(core.replace("LEAK", ""), more, "mine.sv")
    (path.parent / "model.py").write_text("def answers(samples, _):\n    return samples * 64\n")
    run = quick(path)
    np.testing.assert_array_equal(run.action, run.sample / 2)
    assert not run.summary["rtl"]["findings"]
    leaking = quick(project(core.replace("LEAK", "+ $signed({1'b0, s_axis_tdata[80]})"), more, "mine.sv"))
    assert "but controller.model gives" in leaking.summary["rtl"]["findings"][0]


def test_verilog_2001_may_use_later_keywords_as_names(project):
    core = CORE.replace("previous", "bit").replace("count", "logic").replace("aclk", "do")
    assert_halves(quick(project(core, 'ports.aclk = "do"')))


def test_a_vendors_library_with_glbl(project):
    path = project(
        f"module mine ({HEAD}); FD16 d (m_axis_tdata, m_axis_tvalid, aclk, s_axis_tdata, s_axis_tvalid); endmodule",
        BARE,
    )
    library = path.parent / "unisims"
    library.mkdir()
    (library / "FD16.v").write_text(
        "`timescale 1ps / 1ps\nmodule FD16 (output reg [15:0] Q, output reg V, input C, input [15:0] D, input E);"
        "always @(posedge C) {Q, V} <= #100 glbl.GSR ? 0 : {D, E}; endmodule"
    )
    (library / "UNUSED.v").write_text("module UNUSED; this does not compile endmodule")
    glbl = "`timescale 1ps / 1ps\nmodule glbl; reg GSR = 1; initial #100000 GSR = 0; endmodule"
    for _ in ("our stand-in", "the vendor's own"):
        run = quick(path, **{"controller.libraries.unisims": [str(library)]})
        np.testing.assert_array_equal(run.action, run.sample)
        (library / "glbl.v").write_text(glbl)


LISTS = {
    "hdl": {},
    "hdl/**/*.v": {},
    "all.f": {
        "all.f": "// the core\r\n+incdir+hdl/include\r\n-f hdl/more.f\r\n",
        "hdl/more.f": "mine.v\n-y parts\n",
    },
    "mine.core": {
        "mine.core": "CAPI=2:\nname: ::mine:1\nfilesets:\n  rtl:\n    files:\n    - hdl/mine.v\n"
        "    - hdl/parts/half.v\n    - hdl/include/shift.vh: {is_include_file: true}\n  tb: {files: [absent.v]}\n"
        "targets: {default: {filesets: [rtl, 'sim ? (tb)']}}\n"
    },
}


@pytest.mark.parametrize("entry", LISTS)
def test_sources_from_folders_patterns_lists_and_fusesoc(project, entry):
    folder = project().parent
    files = LISTS[entry] | {
        "hdl/mine.v": f"module mine ({HEAD}); half h (s_axis_tdata, m_axis_tdata);"
        "assign m_axis_tvalid = s_axis_tvalid; endmodule",
        "hdl/parts/half.v": '`include "shift.vh"\nmodule half (input signed [15:0] x, output [15:0] y);'
        'assign y = x >>> `SHIFT; endmodule',
        "hdl/parts/bench.v": "module bench; broken endmodule",
        "hdl/include/shift.vh": "`define SHIFT 1\n",
    }  # fmt: skip
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    path = project(more=BARE + 'includes = ["hdl/include"]\n' * ("*" in entry))
    assert_halves(quick(path, **{"controller.sources": [str(folder / entry)]}))


def test_a_module_that_a_folder_has_twice_is_refused(project):
    path = project()
    (path.parent / "mine_old.v").write_text(CORE.replace(">>> 1", ">>> 2"))
    with pytest.raises(InputError, match=r"'mine' is defined both in .*mine\.v and in .*mine_old\.v"):
        quick(path, **{"controller.sources": [str(path.parent)]})


@pytest.mark.parametrize("name", ['"rom.hex"', '{"rom", ".hex"}'])
def test_a_memory_file_counts_for_the_hash_and_a_missing_one_is_named(project, name):
    core = f"module mine ({HEAD}); reg [3:0] rom[0:0]; initial $readmemh({name}, rom);"
    core += "assign m_axis_tdata = $signed(s_axis_tdata) >>> rom[0], m_axis_tvalid = s_axis_tvalid; endmodule"
    path, seen = project(core, BARE), set()
    with pytest.raises(InputError, match=r"rom\.hex"):
        quick(path)
    for shift in (1, 2):
        (path.parent / "rom.hex").write_text(f"{shift}\n")
        run = quick(path)
        np.testing.assert_array_equal(words_of(run.action), words_of(run.sample) >> shift)
        seen |= {run.summary["rtl"]["firmware_hash"], hdl_digest(run.scenario)}
    assert len(seen) == 4 and hdl_digest(twin.load("betatron")) == ""


def test_quotes_and_accents_in_paths(project, tmp_path, monkeypatch):
    scratch = tmp_path / "tempé"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", None)
    path = project(f"// {tmp_path.name}\n{CORE}")
    moved = shutil.copytree(path.parent, tmp_path / 'a "quoted" $földer [1]') / path.name
    one, other = quick(moved), quick(path)
    assert_halves(one)
    assert one.summary["rtl"]["firmware_hash"] == other.summary["rtl"]["firmware_hash"]


def test_a_build_error_names_the_users_line_first(project):
    with pytest.raises(InputError, match=r"failed:\n  .*my project/mine\.v:20:.*nowhere"):
        quick(
            project(
                CORE.replace("previous <= s_axis_tdata", "previous <= nowhere").replace(
                    "// D", "\n\n\n\n\n// D"
                )[1:]
            )
        )


@pytest.mark.parametrize(
    ("files", "values", "message"),
    [
        ({"all.f": ""}, {"sources": ["all.f"]}, "no module 'mine'. They define none at all"),
        ({}, {"sources": ["."], "top": "mien"}, "no module 'mien'. Did you mean 'mine'"),
        (
            {"mine.v": CORE.replace("aclk,", "aclk, input [3:0] g [2], input", 1)},
            {},
            "g of mine is an unpacked array",
        ),
        ({"m.py": "def answers(s, c): return [None] * len(s)"}, {"model": "m.py"}, "Return a number"),
        ({"m.py": "def answers(s, c): raise SystemExit(0)"}, {"model": "m.py"}, "failed .SystemExit"),
    ],
)
def test_odd_input_is_named_without_a_traceback(project, monkeypatch, files, values, message):
    scenario = project()
    monkeypatch.chdir(scenario.parent)
    for name, text in files.items():
        scenario.with_name(name).write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        twin.run(twin.load(scenario, {f"controller.{key}": value for key, value in values.items()}))
