"""A user's whole top level, with no bench of their own."""

import json

import numpy as np
import pytest

import twin
from twin.models.errors import InputError, SimulationError

from .own_core import CASES, QUICK, case, words_of

TURN_NS = 368.18
SAMPLER = """
module mine #(parameter TURNS = 0, LOSES = -1) (input aclk, input [13:0] adc_data, input adc_valid,
    output [13:0] dac_data, output reg dac_valid = 0);
  reg [14*TURNS+13:0] line = 0;
  integer count = 0;
  assign dac_data = line[14*TURNS+:14];
  always @(posedge aclk) begin
    if (adc_valid) begin line <= {line, adc_data}; count <= count + 1; end
    dac_valid <= adc_valid && count != LOSES;
  end
endmodule
"""
AROUND_A_MODEL = """
module mine (
    input aclk, aresetn, rx_clk, input [255:0] s_axis_rx_tdata, input s_axis_rx_tvalid,
    output [31:0] m_axis_sample_tdata, output m_axis_sample_tvalid, input m_axis_sample_tready,
    input [31:0] s_axis_action_tdata, input s_axis_action_tvalid, output s_axis_action_tready,
    input dac_clk, dac_frame, output spi_sclk, spi_cs_n, spi_din);
  wire [11:0] selected, code;
  wire selected_valid, code_valid, code_ready, rx_resetn, dac_resetn;
  kf_synchronizer rx_reset (rx_clk, aresetn, rx_resetn), dac_reset (dac_clk, aresetn, dac_resetn);
  kf_bunch_select select (rx_clk, rx_resetn, 8'd0, 2'd0, s_axis_rx_tdata, s_axis_rx_tvalid, selected, selected_valid);
  kf_axis_async_fifo #(12, 8) fifo (rx_clk, rx_resetn, selected, selected_valid, , , ,
                                    aclk, aresetn, code, code_valid, code_ready);
  kf_gain_offset scale (aclk, aresetn, 16'd2048, 32'd65536, code, code_valid, code_ready,
                        m_axis_sample_tdata, m_axis_sample_tvalid, m_axis_sample_tready);
  kf_dac_path dac (aclk, aresetn, s_axis_action_tdata, s_axis_action_tvalid, s_axis_action_tready, ,
                   dac_clk, dac_resetn, dac_frame, {spi_sclk, spi_cs_n, spi_din});
endmodule
"""
TO_THE_LLRF = """
module mine (input aclk, aresetn, input [11:0] adc_data, input llrf_ready, output llrf_line);
  kf_llrf_transmitter transmitter (aclk, aresetn, {adc_data[11:1], 13'd0}, 1'b1, , llrf_ready, llrf_line);
endmodule
"""


def own(tmp_path, text, table, values=QUICK, base="betatron", kind="top"):
    (tmp_path / "mine.v").write_text(text)
    top = {"sources": [str(tmp_path / "mine.v")], "top": "mine", **table}
    return twin.load(base, values | {"rtl.top": top} | ({"controller": {"kind": kind}} if kind else {}))


def sampler(tmp_path, ports=(), **parameters):
    table = {
        "ports": {"aresetn": "", **dict(ports)},
        "parameters": parameters,
        "adc_signed": True,
        "dac_signed": True,
    }
    return own(tmp_path, SAMPLER, table)


def test_a_design_from_link_to_spi_is_go_with_a_page(cli, tmp_path, assert_explained):
    status, output, _ = cli(
        "check", CASES / "top/top.toml", "--json", "--out", tmp_path / "out", "--budget-s=0"
    )
    summary = json.loads(output)
    assert (status, summary["verdict"], summary["dropped"]) == (0, "GO", 0)
    assert_explained(summary)
    # Two clocks in the filter, one to load the frame, and sixteen bits less the edge that takes the beat.
    assert summary["blocks"]["controller"]["latency_ns"]["max"] == pytest.approx(18 * 6.4, abs=0.02)
    assert summary["damping_rate_per_turn"] > 0.004 and (tmp_path / "out" / "report.html").exists()


def test_its_series_are_the_words_at_its_pins():
    run = twin.run(case("top/top"))
    taps = [value for _, value in run.scenario.rtl.top.registers]
    expected = np.clip((np.convolve(words_of(run.sample), taps)[:30] + 2048) >> 12, -32768, 32767)
    np.testing.assert_array_equal(words_of(run.action), expected)
    assert run.sample[0] == twin.run(twin.load("betatron", QUICK)).sample[0]


def test_a_design_that_watches_another_bunch_is_named():
    with pytest.raises(SimulationError, match=r"my_top\.cs_n gave the same words whatever came in.*bunch 2"):
        twin.run(case("top/top", QUICK | {"select.bunch": 2}))


def test_the_delay_is_that_of_cause_and_effect(tmp_path):
    at_once, later = (twin.run(sampler(tmp_path, TURNS=turns)) for turns in (0, 2))
    np.testing.assert_array_equal(at_once.action, at_once.sample)
    np.testing.assert_array_equal(later.action[:-2], later.sample[:-2])
    one, other = (run.summary["latency_ns"]["mean"] for run in (at_once, later))
    assert other - one == pytest.approx(2 * TURN_NS, abs=4) and later.summary["dropped"] == 0


def test_a_lost_word_is_counted_and_without_a_strobe_nothing_is_claimed(tmp_path):
    blocks = twin.run(sampler(tmp_path, LOSES=11)).summary["blocks"]
    assert (blocks["controller"]["dropped"], blocks["controller"]["first_drop_turn"]) == (1, 11)
    run = twin.run(sampler(tmp_path, {"dac_valid": ""}))
    np.testing.assert_array_equal(run.action, run.sample)
    assert run.summary["dropped"] is None


def test_a_top_level_around_a_modelled_controller_trains_as_kf_top_does(tmp_path):
    table = {"clocks": {"rx_clk": "link", "dac_clk": "actuator"}, "input_clock": "rx_clk"}
    values = QUICK | {"training.episodes": 2, "training.batch_size": 8, "episode.steps": 24}
    mine = twin.train(own(tmp_path, AROUND_A_MODEL, table, values, kind=None))
    ours = twin.train(twin.load("betatron", values))
    assert [row["return"] for row in mine.history] == [row["return"] for row in ours.history]
    run = twin.run(own(tmp_path, AROUND_A_MODEL, table, kind=None))
    assert not run.summary["rtl"]["findings"]
    np.testing.assert_array_equal(run.applied_fs, twin.run(twin.load("betatron", QUICK)).applied_fs)


def test_the_llrf_as_the_actuator(tmp_path):
    values = {"rtl.simulator": "icarus", "episode.steps": 60, "resampling.decimation": 1}
    table = {"clock": "actuator", "adc_signed": True}
    run = twin.run(own(tmp_path, TO_THE_LLRF, table, values, "microbunching-proportional"))
    applied = run.applied_fs >= 0
    assert 9 <= applied.sum() <= 11 and run.summary["dropped"] == run.summary["parity_errors"] == 0
    np.testing.assert_array_equal(run.action[applied] * 1024, np.floor(run.sample[applied] * 1024))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"rtl.top.ports.spi_din": ""}, "name the pins of my_top for the actuator"),
        ({"rtl.top.ports.spi_clock": "sclk"}, "Did you mean 'spi_sclk'"),
        ({"controller": {"kind": "fir"}}, "set controller.kind = 'top'"),
        ({"gate.trigger_turn": 3}, "gate.trigger_turn is a matter of your own top level"),
        ({"link.kind": "ethernet"}, "does not give the beats of Aurora"),
        (
            {"faults.slow": {"kind": "stall", "stage": "scale", "duration_us": 1}},
            "faults.slow changes the timing of 'scale'",
        ),
        (
            {"faults.slow": {"kind": "stall", "stage": "controller", "duration_us": 1}},
            "faults.slow changes the timing",
        ),
    ],
)
def test_what_does_not_fit_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        twin.run(case("top/top", QUICK | values))
