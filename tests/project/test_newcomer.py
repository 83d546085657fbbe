"""What first users met with a ring, a top level and a policy of their own."""

import pytest

import twin
from twin.bunches.modes.report import fastest_modes
from twin.bunches.modes.tracked import scan_modes
from twin.results.trial import Trial
from twin.results.verdict import assess, missed_by

WIRE = """
module mine (input aclk, input [11:0] adc_data, input adc_valid, output reg [11:0] dac_data = 0,
             output reg dac_valid = 0);
  always @(posedge aclk) {dac_valid, dac_data} <= {adc_valid, adc_data};
endmodule
"""


@pytest.mark.parametrize(
    ("asked", "missed"), [({}, []), ({"expect.fifo_headroom.at_least": 2}, ["fifo_headroom"])]
)
def test_a_top_level_without_our_fifos_fails_their_headroom_only_if_the_user_asks(tmp_path, asked, missed):
    (tmp_path / "mine.v").write_text(WIRE)
    top = {"sources": [str(tmp_path / "mine.v")], "top": "mine", "ports": {"aresetn": ""}}
    quick = {"rtl.simulator": "icarus", "episode.steps": 30, "beam.kick_turn": 5}
    run = twin.run(twin.load("betatron", quick | asked | {"rtl.top": top, "controller": {"kind": "top"}}))
    found = assess(run, beam_left_out="it is only a wire")
    assert found.missed == missed == missed_by(run, Trial(run.scenario, hardware_only=True))
    assert any("expect.fifo_headroom" in each for each in found.scope) == (not asked)


def test_a_network_that_is_too_slow_is_blamed_and_not_a_fifo_or_the_bound():
    large = {"controller.hidden": [64, 64], "aie.tiles_per_layer": 1, "episode.steps": 300}
    text = twin.check(twin.load("betatron", large), hardware_only=True, advise=False).explain()
    assert "The network takes a sample only every" in text and "they come every 368 ns" in text
    assert "twin budget" not in text and "another ring" not in text


def test_a_cavity_mode_is_listed_although_many_wall_modes_grow_faster():
    cavity = {"plane": "x", "frequency_mhz": 747.55, "q": 4000, "shunt_ohm_per_m": 2e5}
    ring = {"beam.wall.radius_mm": 8, "beam.resonators": [cavity], "controller.kind": "none"}
    scan = scan_modes(twin.load("bunches", ring))
    listed = [row[0] for row in fastest_modes(scan, scan.planes["x"])[1]]
    assert listed == [*range(183, 175, -1), 92]
