"""A user's module in place of a bundled core."""

import numpy as np
import pytest

import twin
from twin.cosim.design import RTL_FOLDER
from twin.models.errors import InputError, SimulationError

from .own_core import CORE, waveform_in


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
    monkeypatch.setattr("twin.cosim.engine.MOST_REPEATED_TURNS", {"icarus": 0, "verilator": 0})
    scenario = replacing(tmp_path, name, (RTL_FOLDER / f"{name}.v").read_text().replace(old, new), top=name)
    with pytest.raises(SimulationError, match=message):
        twin.run(scenario.with_values({"controller": {"kind": "mlp", "noise_sigma": 0.1}}), "rtl")


@pytest.mark.parametrize("name", ["kf_fabric_controller", "kf_ethernet_receiver"])
def test_a_replacement_that_would_never_run_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="this loop has no such core"):
        twin.run(replacing(tmp_path, name, CORE, top="mine"), "rtl")


def test_a_replacement_of_another_width_is_named(tmp_path):
    text = (RTL_FOLDER / "kf_bunch_select.v").read_text().replace("kf_bunch_select", "narrow")
    scenario = replacing(
        tmp_path, "kf_bunch_select", text.replace("[7:0]   bunch", "[5:0] bunch"), top="narrow"
    )
    with pytest.raises(InputError, match=r"narrow\.bunch has 6 bits, not 8"):
        twin.run(scenario, "rtl")
