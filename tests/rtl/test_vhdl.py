"""VHDL, as a netlist and in GHDL itself."""

import numpy as np
import pytest

import twin
from twin.cosim.core_check import checked_core
from twin.cosim.modules import prepared
from twin.models.errors import InputError, SimulationError
from twin.models.part import Setup

from .own_core import QUICK, case, needs_ghdl, words_of

pytestmark = needs_ghdl
BARE = 'ports = { aresetn = "", s_axis_tready = "", m_axis_tready = "" }\n'
ENTITY = """library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;
entity mine is
  generic (NEGATE : boolean := false; NAME : string := "none");
  port (aclk, s_axis_tvalid : in std_logic; s_axis_tdata : in signed(15 downto 0); enable : in std_logic := '1';
        m_axis_tdata : out signed(15 downto 0); m_axis_tvalid : out std_logic := '0');
end;
architecture rtl of mine is DECLARATIONS begin STATEMENTS
  process (aclk) begin if rising_edge(aclk) then m_axis_tvalid <= s_axis_tvalid and enable; CLOCKED end if; end process;
end;
"""


def entity(clocked, declarations="", statements=""):
    return (
        ENTITY.replace("CLOCKED", clocked)
        .replace("DECLARATIONS", declarations)
        .replace("STATEMENTS", statements)
    )


def runs_in_ghdl(scenario):
    return bool(checked_core(scenario.controller, Setup(scenario)).core.module.design.native)


@pytest.mark.parametrize("name", ["clash", "conv", "named_lib", "uses_unisim", "mixed"])
def test_designs_that_pass_their_samples_on(name):
    run = twin.run(case(f"vhdl/{name}"))
    np.testing.assert_array_equal(run.action, run.sample)
    assert not runs_in_ghdl(run.scenario)


def test_initial_values_stand_for_a_reset():
    run, level = twin.run(case("vhdl/noreset")), 0
    assert list(words_of(run.action)) == [
        level := (level >> 1) + (word >> 2) for word in words_of(run.sample)
    ]


def test_a_replacement_gets_each_instances_generics():
    run = twin.run(case("vhdl/replace_generic", QUICK | {"rtl.match_compiled": True}))
    assert run.action.any() and not run.summary["rtl"]["findings"]


@pytest.mark.parametrize(
    ("name", "place"),
    [("asserts", "asserts.vhd:8"), ("asserts_rst", "asserts_rst.vhd:9"), ("asserts_sv", "asserts_sv.sv:5")],
)
def test_an_assertion_fails_with_its_text_and_line(name, place):
    result = twin.check(case(f"vhdl/{name}", QUICK | {"episode.steps": 160}))
    assert result.verdict == "NO-GO" and f"{place}: planted: sample 150" in result.explain()


def test_an_assertion_fails_on_verilator_too(monkeypatch):
    monkeypatch.setattr("twin.cosim.engine.MOST_REPEATED_TURNS", {})
    with pytest.raises(SimulationError, match=r"asserts\.vhd:8: planted: sample 150 .*verilator"):
        twin.run(case("vhdl/asserts", {"rtl.simulator": "verilator"}))


def test_the_netlist_keeps_defaults_signs_generics_and_names_that_are_keywords(project):
    clocked = """
    case s_axis_tdata(5 downto 4) is
      when "00" => reg <= abs shift_right(s_axis_tdata, 1);
      when "01" => reg <= s_axis_tdata / 3;
      when "10" => reg <= s_axis_tdata mod 1000;
      when others => if NEGATE and NAME = "mine" then reg <= -shift_right(s_axis_tdata, 2); end if;
    end case;
    assert s_axis_tdata > 0 report "only a warning" severity warning;"""
    core = entity(clocked, "signal reg : signed(15 downto 0) := (others => '0');", "m_axis_tdata <= reg;")
    more = f'{BARE}may_wrap = true\nparameters = {{ NEGATE = true, NAME = "mine" }}'
    run = twin.run(twin.load(project(core, more, "mine.vhd"), QUICK))
    words = words_of(run.sample)
    choices = [np.abs(words >> 1), np.trunc(words / 3), words % 1000, -(words >> 2)]
    np.testing.assert_array_equal(words_of(run.action), np.choose(words >> 4 & 3, choices))
    assert len(set(words >> 4 & 3)) == 4 and not runs_in_ghdl(run.scenario)


def test_what_ghdl_cannot_synthesise_runs_in_ghdl_itself(project):
    clocked = """m_axis_tdata <= to_signed(integer(real(to_integer(s_axis_tdata)) * 0.25), 16) after 1 ns;
    if s_axis_tvalid = '1' then count <= count + 1; end if;
    assert count < LIMIT report "counted " & integer'image(count) severity error;"""
    core = entity(clocked, "signal count : natural := 0; constant LIMIT : natural := 1e6;")
    run = twin.run(twin.load(project(core, BARE, "mine.vhd"), QUICK))
    np.testing.assert_array_equal(words_of(run.action), words_of(run.sample) // 4)
    assert runs_in_ghdl(run.scenario)
    with pytest.raises(SimulationError, match=r"mine\.vhd:10:.*counted 5"):
        twin.run(twin.load(project(core.replace("1e6", "5"), BARE, "mine.vhd"), QUICK))


def test_an_array_whose_flip_flops_the_netlist_loses_keeps_its_words(project):
    declarations = """type words is array (0 to 1) of signed(15 downto 0);
    signal held : words := (others => (others => '0'));"""
    clocked = """if s_axis_tvalid = '1' then
      held(to_integer(unsigned(s_axis_tdata(4 downto 4)))) <= shift_right(s_axis_tdata, 1); end if;"""
    core = entity(clocked, declarations, "m_axis_tdata <= held(0) + held(1);")
    scenario = twin.load(project(core, f"{BARE}may_wrap = true", "mine.vhd"), QUICK)
    # Only a core's netlist is compared with its VHDL, so the translation itself must notice.
    module = prepared(scenario.controller, "controller", "icarus")
    assert module.design.native and "loses the flip-flops" in module.why_no_netlist
    run, held, sums = twin.run(scenario), [0, 0], []
    for word in words_of(run.sample):
        held[int(word) >> 4 & 1] = word >> 1
        sums.append(sum(held))
    assert list(words_of(run.action)) == sums


def test_vhdl_may_use_a_verilog_module(project):
    component = """component Shifter generic (BITS : natural);
    port (X : in signed(15 downto 0); Y : out signed(15 downto 0)); end component;"""
    core = entity(
        "m_axis_tdata <= y;",
        f"{component} signal y : signed(15 downto 0);",
        "u : Shifter generic map (3) port map (s_axis_tdata, y);",
    )
    path = project(core, BARE, "mine.vhd")
    verilog = path.with_name("shifter.v")
    verilog.write_text(
        "module Shifter #(parameter BITS = 0) (input signed [15:0] X, output [15:0] Y);"
        "assign Y = X >>> BITS; endmodule"
    )
    run = twin.run(
        twin.load(path, QUICK | {"controller.sources": [str(verilog), str(path.with_name("mine.vhd"))]})
    )
    np.testing.assert_array_equal(words_of(run.action), words_of(run.sample) >> 3)
    with pytest.raises(InputError, match="stands behind the component 'Shifter'"):
        twin.run(twin.load(path, QUICK))


@pytest.mark.parametrize(
    ("old", "new", "more", "message"),
    [
        (
            "in signed(15 downto 0)",
            "in signed",
            "",
            r"controller\.port_types: the port s_axis_tdata of mine is unconstrained",
        ),
        ("", "", "parameters.NEGATED = true", "Did you mean 'negate'"),
        ("boolean := false", "boolean", "", "the generic NEGATE of mine has no default"),
        ("and enable", "and absent", "", r'failed:\n .*mine\.vhd:8:\d+: no declaration for "absent"'),
    ],
)
def test_a_wrong_description_is_bad_input(project, old, new, more, message):
    with pytest.raises(InputError, match=message):
        twin.run(project(entity("m_axis_tdata <= s_axis_tdata;").replace(old, new), BARE + more, "mine.vhd"))
