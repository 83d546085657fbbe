"""Every core passes Verilator's -Wall and synthesises without a latch, and the manual lists it."""

import json
from pathlib import Path

import pytest

from twin.cosim import synthesis
from twin.cosim.build import core
from twin.cosim.design import RTL_FOLDER, Design, bundled_sources

MANUAL = (Path(__file__).parents[2] / "docs" / "cores.md").read_text()
SOURCES = [*bundled_sources(), *(RTL_FOLDER / "examples").glob("*.v")]
EXAMPLE = Design("fir_controller", (RTL_FOLDER / "examples" / "fir_controller.v",))


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)
def test_lint_and_latches(source):
    design = Design(source.stem, (source,))
    assert synthesis.lint(design) == ""
    assert synthesis.latches(design) == 0
    assert f"`{source.stem}`" in MANUAL


def test_the_top_level_with_ethernet():
    design = Design("kf_top", defines={"KF_ETHERNET_FRAME_QUANTA": 2})
    assert (synthesis.lint(design), synthesis.latches(design)) == ("", 0)


def test_a_latch_and_a_warning_would_be_seen(tmp_path):
    source = tmp_path / "holds.v"
    source.write_text("module holds (input open, d, output reg q); always @* if (open) q = d; endmodule\n")
    assert "LATCH" in synthesis.lint(Design("holds", (source,)))
    assert synthesis.latches(Design("holds", (source,))) == 1


def test_a_size_that_can_be_counted_by_hand():
    size = synthesis.size(core("kf_event_counter", WIDTH=5))
    assert (size.flip_flops, size.dsps, size.latches) == (5, 0, 0)


@pytest.mark.parametrize("design", [core("kf_axil_registers"), EXAMPLE], ids=lambda design: design.top)
def test_no_input_of_an_axi4_lite_slave_reaches_an_output_without_a_register(design):
    reached = synthesis.yosys_output(
        design, "proc; opt_clean; tee -o output select -list i:* %co*:-$dff o:s_axil_* %i"
    )
    assert not reached.strip()


def test_the_list_of_tools_is_explained(cli, assert_explained):
    assert_explained(json.loads(cli("simulators", "icarus", "--no-install", "--json")[1]))
