"""A user's own HDL in the loop, and the ways in which it must not pass."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import twin
from twin.cosim import tools
from twin.cosim.build import RTL_FOLDER
from twin.models.errors import InputError, SimulationError

CORE = """
// Dämpfer
module mine (
    input aclk, aresetn,
    input signed [15:0] s_axis_tdata, input s_axis_tvalid, output s_axis_tready,
    output reg signed [15:0] m_axis_tdata, output reg m_axis_tvalid, input m_axis_tready
);
  reg signed [15:0] previous;
  integer count;
  assign s_axis_tready = !m_axis_tvalid || m_axis_tready;
  always @(posedge aclk)
    if (!aresetn) {m_axis_tvalid, previous, count} <= 0;
    else if (s_axis_tready) begin
      m_axis_tvalid <= s_axis_tvalid;
      m_axis_tdata <= s_axis_tvalid ? s_axis_tdata >>> 1 : 16'sbx;
      if (s_axis_tvalid) begin previous <= s_axis_tdata; count <= count + 1; end
    end
endmodule
"""
SCENARIO = """
extends = "betatron"
seed = 7
episode.steps = 90
beam.kick_turn = 5
link.bunches = 4
rtl.simulator = "icarus"
rtl.silence_turns = 10
[controller]
kind = "rtl"
sources = ["{source}"]
top = "mine"
"""
HALVING = "s_axis_tdata >>> 1"


@pytest.fixture
def project(tmp_path):
    """Writes a core as an old Windows editor does, and its scenario, into a folder with a space in its name."""
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "model.py").write_text("def answers(samples, controller):\n    return samples >> 1\n")

    def write(core=CORE, more="", source="mine.v"):
        (folder / source).write_text(core, encoding="cp1252", newline="\r\n")
        (folder / "mine.toml").write_text(SCENARIO.format(source=source) + more)
        return folder / "mine.toml"

    return write


def assert_halves(run, bits=16, point=15):
    words = np.clip(
        np.floor(run.sample.astype(float) * 2**point + 0.5), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    )
    np.testing.assert_array_equal(run.action, (words // 2) / 2**point)
    assert np.ptp(run.action) > 0.1


def waveform_in(message):
    assert "$enddefinitions" in Path(re.search(r"Waveform: (.*\.vcd)", message)[1]).read_text()


def test_the_example_filter_damps_like_the_float_one():
    firmware = twin.run("betatron-rtl-fir")
    coefficients = [value / 2**12 for _, value in firmware.scenario.controller.registers]
    model = twin.run(
        twin.load("betatron-fir", {"controller.coefficients": coefficients, "controller.gain": 1})
    )
    assert firmware.engine == "rtl" and firmware.record.recorded.all()
    assert firmware.summary["damping_rate_per_turn"] == pytest.approx(
        model.summary["damping_rate_per_turn"], rel=0.002
    )
    assert firmware.summary["blocks"]["controller"]["stalls"] == 0
    short = twin.run(twin.load("betatron-rtl-fir", {"rtl.simulator": "icarus", "episode.steps": 200}))
    np.testing.assert_array_equal(short.action, firmware.action[:200])
    np.testing.assert_array_equal(short.applied_fs, firmware.applied_fs[:200])


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (lambda address, value: [address, value], 0),
        (lambda address, value: [address, -value], 1),
        (lambda address, value: [address + 4, value], 1),
    ],
    ids=["as it is", "flipped sign", "a turn late"],
)
def test_the_check_judges_a_core_that_agrees_with_its_model(cli, change, status):
    registers = [change(*pair) for pair in twin.load("betatron-rtl-fir").controller.registers]
    short = ["rtl.simulator=icarus", "link.bunches=4", "beam.kick_turn=5", "episode.steps=240"]
    words = [f"--set={each}" for each in (*short, f"controller.registers={registers}")]
    result, output, errors = cli("check", "betatron-rtl-fir", *words)
    assert result == status and "damping_rate_per_turn" in output + errors


def test_default_ports_and_x_outside_valid_data(project):
    assert_halves(twin.run(project(more='model = "model.py"')))


def test_other_names_widths_reset_and_no_ready(project):
    core = """
    module mine #(parameter SHIFT = 0) (
        input logic clk, rst, enable, input logic [9:0] x, input logic x_ok, output logic [9:0] y, output logic y_ok);
      assign y = 10'($signed(x ^ 10'h200) >>> SHIFT) ^ `MIDDLE;
      assign y_ok = x_ok && enable && !rst;
    endmodule"""
    more = """
    sample_bits = 10
    action_bits = 10
    sample_fraction_bits = 10
    action_fraction_bits = 10
    signed = false
    reset_active = "high"
    parameters.SHIFT = 1
    defines.MIDDLE = "10'h200"
    tie.enable = 1
    [controller.ports]
    aclk = "clk"
    aresetn = "rst"
    s_axis_tdata = "x"
    s_axis_tvalid = "x_ok"
    s_axis_tready = ""
    m_axis_tdata = "y"
    m_axis_tvalid = "y_ok"
    m_axis_tready = ""
    """
    run = twin.run(project(core, more, "mine.sv"))
    assert_halves(run, bits=10, point=10)
    assert run.summary["sample_saturations"] == np.sum(np.abs(run.sample + 2**-11) > 0.5) > 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            HALVING,
            f"-({HALVING})",
            r"In turn \d: mine\.m_axis_tdata is -?\d+, but controller\.model gives .*seed 7",
        ),
        (
            HALVING,
            "previous >>> 1",
            r"In turn 0: mine\.m_axis_tdata is 0, but controller\.model gives .*seed 7",
        ),
        ("!m_axis_tvalid || m_axis_tready", "1", r"mine\.m_axis_tready is ignored"),
        (HALVING, "16'sbx", r"at sample 0, mine\.m_axis_tdata is X+ in valid data"),
        (
            HALVING,
            f"count == 70 ? 16'sbx : {HALVING}",
            r"In turn 70: mine\.m_axis_tdata is X or Z in valid data .*seed 7",
        ),
        ("<= s_axis_tvalid;", "<= 0;", r"mine\.m_axis_tvalid stays low, so the core never answers"),
        (
            "<= s_axis_tvalid;",
            "<= s_axis_tvalid && count < 70;",
            r"In turn 70: mine\.m_axis_tdata has been silent",
        ),
        ("!m_axis_tvalid || m_axis_tready", "0", r"mine\.s_axis_tready stays low"),
        (
            "<= s_axis_tvalid;",
            "<= s_axis_tvalid || count == 70;",
            r"turn \d+: mine\.m_axis_tdata (gave a word|is X)",
        ),
    ],
    ids=["sign", "delay", "tready", "x", "late x", "silent", "falls silent", "never ready", "chatters"],
)
def test_a_broken_core_fails_and_names_the_cause(project, cli, old, new, message):
    status, _, errors = cli("run", project(CORE.replace(old, new), 'model = "model.py"'))
    assert status == 1 and re.search(message, errors), errors
    waveform_in(errors)


def test_x_is_found_in_two_state_logic_too(project, monkeypatch):
    monkeypatch.setattr("twin.engines.rtl.MOST_REPLAYED_WAKES", 0)
    scenario = twin.load(
        project(CORE.replace(HALVING, f"count == 70 ? 16'sbx : {HALVING}")), {"rtl.simulator": "verilator"}
    )
    with pytest.raises(
        SimulationError, match=r"In turn 70: mine\.m_axis_tdata is X or Z in valid data .*--vcd"
    ):
        twin.run(scenario)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("while (count == 70) previous = 0;", "stood still for 1 s"),
        ('if (count == 70) $fatal(1, "my check");', "my check"),
    ],
)
def test_a_simulator_that_hangs_or_stops_is_a_failure(project, statement, message):
    path = project(CORE.replace("endmodule", f"always @(negedge aclk) {statement}\nendmodule"))
    twin.run(twin.load(path, {"episode.steps": 2}))
    with pytest.raises(SimulationError, match=message):
        twin.run(twin.load(path, {"rtl.timeout_s": 1}))


def test_no_stale_build_passes(project, cli):
    path = project('`include "shift.vh"\n' + CORE.replace(">>> 1", ">>> `SHIFT"), 'model = "model.py"')
    (path.parent / "shift.vh").write_text("`define SHIFT 1\n")
    status, output, _ = cli("run", path, "--json")
    assert status == 0 and json.loads(output)["rtl"]["firmware_hash"]
    (path.parent / "shift.vh").write_text("`define SHIFT 2\n")
    status, _, errors = cli("run", path)
    assert status == 1 and "controller.model gives" in errors
    (path.parent / "shift.vh").unlink()
    status, _, errors = cli("run", path)
    assert status == 2 and "shift.vh" in errors
    for simulator in ("icarus", "verilator"):
        status, _, errors = cli(
            "run", project(CORE.replace("count;", "count")), "--set", f"rtl.simulator={simulator}"
        )
        assert status == 2 and re.search(r"mine\.v:\d+", errors) and "syntax error" in errors


def test_a_missing_simulator_is_an_error(project, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "install_folder", lambda: tmp_path)
    for words in (("run", project()), ("run", "betatron", "--engine", "rtl"), ("simulators", "--no-install")):
        status, _, errors = cli(*words)
        assert status == 2 and "is not on PATH. Run `twin simulators`" in errors


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('ports.aclk = "clk"', r"controller\.ports\.aclk: mine has no port 'clk'\. Did you mean 'aclk'"),
        ('ports.clock = "aclk"', r"controller\.ports\.clock is not a standard port"),
        ("sample_bits = 12", r"controller\.sample_bits: mine\.s_axis_tdata has 16 bits, not 12"),
        ("parameters.GAIN = 3", "GAIN"),
        ("registers = [[0, 1]]", r"controller\.register_prefix: mine has no port 's_axil_awaddr'"),
        ('includes = ["nowhere"]', r"controller\.includes: .*nowhere' does not exist"),
    ],
)
def test_a_wrong_description_is_bad_input(project, more, message):
    with pytest.raises(InputError, match=message):
        twin.run(project(more=more))


VHDL = """
library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;
entity Mine is
  generic (SHIFT : natural := 0);
  port (ACLK, aresetn, s_axis_tvalid, m_axis_tready : in std_logic;
        s_axis_tdata : in std_logic_vector(15 downto 0); m_axis_tdata : out std_logic_vector(15 downto 0);
        s_axis_tready, m_axis_tvalid : out std_logic);
end;
architecture rtl of Mine is
  type state_type is (idle, working, done);
  signal state : state_type;
  signal wide : signed(39 downto 0);
begin
  s_axis_tready <= '1' when state = idle else '0';
  m_axis_tvalid <= '1' when state = done else '0';
  m_axis_tdata <= std_logic_vector(wide(15 downto 0));
  process (ACLK) begin
    if rising_edge(ACLK) then
      case state is
        when idle => if s_axis_tvalid = '1' then
          wide <= signed(s_axis_tdata) * to_signed(-256, 24); state <= working; end if;
        when working => wide <= shift_right(-wide, SHIFT + 8); state <= done;
        when done => if m_axis_tready = '1' then state <= idle; end if;
      end case;
      if aresetn = '0' then state <= idle; end if;
    end if;
  end process;
end;
"""
needs_ghdl = pytest.mark.skipif(not tools.locate("ghdl"), reason="GHDL is not installed")


@needs_ghdl
def test_vhdl(project):
    assert_halves(twin.run(project(VHDL, 'parameters.SHIFT = 1\nmodel = "model.py"', "mine.vhd")))


@needs_ghdl
def test_a_vhdl_record_port_gets_advice(project):
    package = """
    library ieee; use ieee.std_logic_1164.all;
    package streams is type stream is record tdata : std_logic_vector(15 downto 0); end record; end;
    use work.streams.all;"""
    core = package + VHDL.replace("s_axis_tdata : in std_logic_vector(15 downto 0)", "s_axis : in stream")
    with pytest.raises(InputError, match="add a wrapper entity with flat ports"):
        twin.run(project(core.replace("(s_axis_tdata)", "(s_axis.tdata)"), source="mine.vhd"))


def replacing(tmp_path, name, text, **description):
    (tmp_path / "replacement.v").write_text(text)
    module = {"sources": [str(tmp_path / "replacement.v")], **description}
    values = {"episode.steps": 40, "beam.kick_turn": 5, "link.bunches": 4}
    rtl = {"simulator": "icarus", "match_compiled": True, "replace": {name: module}}
    return twin.load("betatron-fir", values | {"rtl": rtl})


def test_a_replaced_core_with_its_own_names(tmp_path):
    text = (RTL_FOLDER / "kf_axis_fifo.v").read_text().replace("kf_axis_fifo", "axis_fifo")
    text = text.replace("!aresetn", "rst").replace("aresetn", "rst").replace("aclk", "clk")
    scenario = replacing(
        tmp_path,
        "kf_axis_fifo",
        text,
        top="axis_fifo",
        ports={"aclk": "clk", "aresetn": "rst"},
        reset_active="high",
        parameters={name: name for name in ("WIDTH", "DEPTH", "DROP_WHEN_FULL")},
    )
    assert scenario.engine == "rtl"
    plain = twin.run(twin.load("betatron-fir", {"episode.steps": 40, "beam.kick_turn": 5, "link.bunches": 4}))
    np.testing.assert_array_equal(twin.run(scenario).action, plain.action)


def test_a_replaced_core_that_differs_is_found(tmp_path):
    text = (RTL_FOLDER / "kf_gain_offset.v").read_text().replace("centred * gain_q16", "-centred * gain_q16")
    with pytest.raises(
        SimulationError, match=r"In turn 0: in step 0, the sample is .* Suspect kf_gain_offset"
    ) as caught:
        twin.run(replacing(tmp_path, "kf_gain_offset", text, top="kf_gain_offset"), "rtl")
    waveform_in(str(caught.value))


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("kf_ad5541a_transmitter", "5'd16", "5'd15", "chip select rose after 15 bits, not 16"),
        ("kf_aie_gate", "m_axis_tlast <= last", "m_axis_tlast <= 0", "m_axis_tlast is 0 on sample 40 of 40"),
        ("kf_spy_feedthrough", "remaining == 0 && fill == 1", "0", "tlast is missing on the last record"),
        ("kf_spy_feedthrough", "remaining == 0 && fill == 1", "1", "tlast comes before the last record"),
        (
            "kf_spy_feedthrough",
            "(s_axis_tdata), .s_axis_tvalid(copy)",
            "(s_axis_tdata ^ 1 << 32), .s_axis_tvalid(copy)",
            "the sample is",
        ),
        ("kf_pcg32", "product + increment", "product - increment", "step 0, the action is"),
    ],
    ids=["dac pins", "gate tlast", "no spy tlast", "early spy tlast", "spy data", "noise"],
)
def test_the_models_depend_on_what_the_firmware_really_sends(tmp_path, monkeypatch, name, old, new, message):
    monkeypatch.setattr("twin.engines.rtl.MOST_REPLAYED_WAKES", -1)
    scenario = replacing(tmp_path, name, (RTL_FOLDER / f"{name}.v").read_text().replace(old, new), top=name)
    with pytest.raises(SimulationError, match=message):
        twin.run(scenario.with_values({"controller": {"kind": "mlp", "noise_sigma": 0.1}}), "rtl")


def test_a_replacement_that_would_never_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="this loop has no such core"):
        twin.run(replacing(tmp_path, "kf_fabric_controller", CORE, top="mine"), "rtl")


def test_a_replacement_of_another_width_is_named(tmp_path):
    text = (RTL_FOLDER / "kf_bunch_select.v").read_text().replace("kf_bunch_select", "narrow")
    scenario = replacing(
        tmp_path, "kf_bunch_select", text.replace("[7:0]   bunch", "[5:0] bunch"), top="narrow"
    )
    with pytest.raises(SimulationError, match=r"narrow\.bunch has 6 bits, not 8"):
        twin.run(scenario, "rtl")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_named(project, encoding):
    path = project()
    (path.parent / "mine.v").write_text(CORE, encoding=encoding)
    with pytest.raises(InputError, match=r"mine\.v starts with a byte order mark"):
        twin.run(path)
