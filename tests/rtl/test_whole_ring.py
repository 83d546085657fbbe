"""A user's core that takes every bunch."""

import numpy as np
import pytest

import twin
from twin.models.errors import SimulationError

CORE = """
module mine (input aclk, input [31:0] s_axis_tdata, input s_axis_tvalid, s_axis_tlast,
    output reg [31:0] m_axis_tdata, output reg m_axis_tvalid = 0);
  reg [31:0] earlier[0:91];
  reg [6:0] beat = 0;
  always @(posedge aclk) begin
    m_axis_tvalid <= s_axis_tvalid;
    m_axis_tdata <= earlier[beat];
    if (s_axis_tvalid) begin
      earlier[beat] <= s_axis_tdata;
      beat <= s_axis_tlast ? 0 : beat + 1;
    end
  end
endmodule
"""
MODEL = "import numpy\ndef answers(samples, _):\n    return numpy.vstack([0 * samples[:1], samples[:-1]])\n"


def ring(tmp_path, core=CORE):
    (tmp_path / "mine.v").write_text(core)
    (tmp_path / "model.py").write_text(MODEL)
    controller = {
        "kind": "rtl",
        "sources": [str(tmp_path / "mine.v")],
        "top": "mine",
        "channels": 2,
        "model": str(tmp_path / "model.py"),
        "ports": dict.fromkeys(("aresetn", "s_axis_tready", "m_axis_tready"), ""),
    }
    values = {
        "episode.steps": 40,
        "rtl.simulator": "icarus",
        "fabric.clock_mhz": 260,
        "detector.noise_mv": 20,
    }
    return twin.load("bunches", values | {"controller": controller})


def test_a_delay_of_one_turn_for_each_bunch(tmp_path, assert_explained):
    run = twin.run(ring(tmp_path))
    np.testing.assert_array_equal(run.action, [0, *run.sample[:-1]])
    assert run.action.any() and not run.summary["rtl"]["findings"] and not run.summary["dropped"]
    assert_explained(run.summary)
    core = twin.budget(run.scenario, 1)["core"]
    assert (core["latency_cycles"], core["interval_cycles"]) == (1, 92)


def test_a_core_that_needs_a_rest_between_turns_or_mixes_up_bunches_fails(tmp_path):
    resting = CORE.replace(
        "beat <= s_axis_tlast ? 0 : beat + 1;\n    end",
        "beat <= beat == 91 ? 1 : beat + 1;\n    end else beat <= 0;",
    )
    with pytest.raises(SimulationError, match="back to back"):
        twin.run(ring(tmp_path, resting))
    with pytest.raises(SimulationError, match=r"In plane x, mine\.m_axis_tdata is .*step 0, word 180"):
        twin.run(ring(tmp_path, CORE.replace("<= earlier[beat]", "<= earlier[beat == 90 ? 89 : beat]")))


def test_the_faults_of_a_ring_with_a_core_are_reported(tmp_path):
    """Without their notes, neither an idle fault nor a link that never comes back would be NO-GO."""
    faults = {
        "faults.tune": {"kind": "scatter", "key": "beam.x.tune", "value": 6.77},
        "faults.link": {"kind": "link_loss", "start_turn": 30},
    }
    notes = twin.run(ring(tmp_path).with_values(faults)).summary["faults"]
    assert notes["tune"]["value"] == 6.77 and notes["link"]["fired"] and notes["link"]["end_turn"] is None
