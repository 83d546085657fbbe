"""Ways in which faulty HDL once passed, or a fault had no effect, without a word in the verdict."""

import pytest

import twin
from twin.faults import DrawnFault
from twin.models.errors import InputError, SimulationError

from .own_core import CORE, QUICK, case
from .test_whole_ring import CORE as RING_CORE
from .test_whole_ring import ring

WRONG_AT_FULL_SCALE = """
import pathlib
def answers(samples, controller):
    highest = int(pathlib.Path(__file__).with_name("highest.txt").read_text())
    return samples.clip(None, highest) >> 1
"""
BINARY_COUNT_CROSSES = """
  (* keep *) reg [3:0] count = 0, caught = 0, settled = 0;
  always @(posedge aclk) count <= count + s_axis_tvalid;
  always @(posedge bus_clk) {settled, caught} <= {caught, count};
endmodule
"""


def findings(scenario):
    return twin.run(scenario).summary["rtl"]["findings"]


def test_a_remembered_check_follows_the_files_that_the_model_reads(project):
    scenario = project(more='model = "reading.py"\n')
    scenario.with_name("reading.py").write_text(WRONG_AT_FULL_SCALE)
    for highest, is_wrong in ((32767, False), (32765, True), (32767, False)):
        scenario.with_name("highest.txt").write_text(str(highest))
        assert bool(findings(scenario)) == is_wrong


def test_an_unsafe_crossing_is_found_in_the_whole_ring_too(tmp_path):
    core = RING_CORE.replace("input aclk,", "input aclk, bus_clk,")
    scenario = ring(tmp_path, core.replace("endmodule", BINARY_COUNT_CROSSES))
    scenario = scenario.with_values({"controller.clocks.bus_clk": 100.0, "episode.steps": 8})
    (finding,) = findings(scenario)
    assert "Unsafe clock crossing, first in turn 0: count changes in several bits" in finding
    assert not findings(scenario.with_values({"rtl.safe_crossings": ["count"]}))


def test_a_complaint_at_the_very_end_counts(project):
    core = CORE.replace(
        "endmodule", 'final if (count == 90) $display("ERROR: words are missing");\nendmodule'
    )
    with pytest.raises(SimulationError, match="words are missing"):
        twin.run(project(core, source="mine.sv"))


class ClearsTheState(DrawnFault):
    block: str

    def strike(self, incident):
        block = incident.block(self.block)
        block.state = type(block.state)(*(0 * each for each in block.state))


@pytest.mark.parametrize(("name", "block"), [("betatron-fir", "scale"), ("bunches", "controller")])
def test_a_fault_in_the_state_of_a_block_that_is_verilog_is_refused(name, block):
    scenario = twin.load(name, {"rtl.simulator": "icarus", "episode.steps": 30})
    scenario = scenario.model_copy(update={"faults": {"drop": ClearsTheState(kind="drop", block=block)}})
    with pytest.raises(InputError, match=f"changes the data of '{block}', which is Verilog"):
        twin.run(scenario, "rtl")


def test_the_verdict_says_what_was_not_tried():
    assert "No test words" in " ".join(twin.run(case("top/top")).summary["rtl"]["never_reached"])
    reload = {"faults.new": {"kind": "weight_reload", "step": 10}}
    unreached = twin.run(case("bugs/b0", QUICK | reload)).summary["rtl"]["never_reached"]
    assert "From step 10 on" in " ".join(unreached)
