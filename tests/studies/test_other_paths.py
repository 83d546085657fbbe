"""Ethernet and the CPU behind PCIe."""

import numpy as np
import pytest

import twin
from twin.models.graph import TIME
from twin.models.links.ethernet import frame, line_bytes
from twin.validation.paths import round_trips_us


def over_ethernet(**link):
    return twin.load("betatron-fir", {"link": {"kind": "ethernet", **link}})


@pytest.mark.parametrize("bunches", range(1, 6))
def test_ethernet_carries_up_to_five_bunches(bunches):
    summary = twin.run(over_ethernet(bunches=bunches).with_values({"episode.steps": 30_000})).summary
    assert (summary["dropped"], summary["steps"]) == (0, 30_000)


@pytest.mark.parametrize("quanta", [6, 60, 187, None])
def test_no_frame_length_carries_six(quanta):
    assert twin.run(over_ethernet(bunches=6, quanta_per_frame=quanta)).summary["blocks"]["link.fifo"][
        "dropped"
    ]


def test_the_limit_follows_from_the_rate():
    assert twin.run(over_ethernet(bunches=12, rate_gbps=2.5)).summary["dropped"] == 0


def test_single_data_frames_are_672_ns_apart_and_too_slow_for_one_bunch():
    run = twin.run(over_ethernet(single_data=True, tolerance_ppm=0), trace=True)
    assert set(np.diff(run.record.trace.entered["link"][:, TIME]).tolist()) == {672_000_000}
    assert run.summary["dropped"] > 0


def test_a_frame_has_its_header_and_padding():
    sent = frame([0x0102030405060708], destination=0xAA, source=0xBB)
    assert sent.hex() == "0000000000aa0000000000bb00080102030405060708" + "00" * 38
    assert line_bytes(1) == 8 + len(sent) + 4 + 12


def test_a_frame_longer_than_the_fifo_is_refused():
    with pytest.raises(twin.InputError, match=r"link\.fifo_depth = 16: a frame of 17"):
        twin.run(over_ethernet(quanta_per_frame=17, fifo_depth=16))


@pytest.mark.parametrize(
    "values",
    [
        {"link": {"kind": "ethernet", "bunches": 5}, "select.bunch": 3},
        {"link": {"kind": "ethernet", "bunches": 9, "fifo_depth": 32, "quanta_per_frame": 20}},
        {"link.bunches": 4, "controller.location": "cpu", "cpu.spike_share": 0.02},
    ],
)
def test_the_python_engines_agree(values):
    scenario = twin.load("betatron-fir", values | {"episode.steps": 300, "beam.kick_turn": 5})
    fast, slow = twin.run(scenario), twin.run(scenario, "event")
    assert (fast.action == slow.action).all() and (fast.applied_fs == slow.applied_fs).all()
    assert fast.summary | {"engine": "event"} == slow.summary


def test_the_pcie_round_trip_has_the_measured_shape():
    trips = round_trips_us(300_000)
    assert np.median(trips) == pytest.approx(1.02, abs=0.01)
    assert (trips.mean(), trips.std()) == pytest.approx((1.11, 0.27), abs=0.02)
    assert 0 < np.mean(trips > 7) < 5e-4 and trips.max() < 8.92


def test_one_spike_delays_every_later_action():
    run = twin.run(twin.load("betatron-fir", {"controller.location": "cpu", "cpu.spike_share": 0.005}))
    latencies_ns = np.round((run.applied_fs - run.sampled_fs) / 1e6)
    assert run.summary["dropped"] == 0 and latencies_ns[0] > 2577 + 880 - 368
    assert (np.diff(latencies_ns) >= 0).all() and latencies_ns[-1] > 9000
