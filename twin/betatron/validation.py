"""The betatron loop and its link"""

from statistics import fmean

from twin.models.actuators.dac import FRAME_CYCLES
from twin.results.published import Figure
from twin.results.running import run
from twin.scenario import load

_THESIS = "Scomparin 2025"


def link_ns(fiber_length_m: float) -> float:
    summary = run(load("betatron-fir", {"link.fiber_length_m": fiber_length_m})).summary
    return float(summary["blocks"]["link"]["latency_ns"]["mean"])


def latency_ns(name: str, key: str = "latency_ns", frame_phase: int | None = None) -> float:
    scenario = load(name, {} if frame_phase is None else {"actuator.frame_phase": frame_phase})
    return float(run(scenario).summary[key]["mean"])


def figures() -> list[Figure]:
    fir, network = "betatron-fir", "betatron"
    any_phase = {
        name: fmean(latency_ns(name, frame_phase=phase) for phase in range(FRAME_CYCLES))
        for name in (fir, network)
    }
    longer_ns = latency_ns(network, "before_actuator_ns") - latency_ns(fir, "before_actuator_ns")
    unknown_phase = "Averaged over the DAC's 17 frame phases, as the real one is not published."
    whole_turns = "The DAC's slots round it to whole turns."
    return [
        Figure("Aurora loopback on 1 m", 370, link_ns(1), "ns", "fitted", f"{_THESIS}, 4.1.2"),
        Figure(
            "Aurora loopback on 85 m, there and back",
            1190,
            link_ns(170),
            "ns",
            "derived",
            f"{_THESIS}, 6.1.4",
            "The thesis took the length from this time.",
        ),
        Figure(
            "FIR loop, any frame phase",
            2500,
            any_phase[fir],
            "ns",
            "fitted",
            f"{_THESIS}, 5.3",
            unknown_phase,
        ),
        Figure(
            "FIR loop, as `betatron-fir`",
            2500,
            latency_ns(fir),
            "ns",
            "fitted",
            f"{_THESIS}, 5.3",
            whole_turns,
        ),
        Figure(
            "Network loop, any frame phase",
            2800,
            any_phase[network],
            "ns",
            "predicted",
            f"{_THESIS}, 5.5",
            unknown_phase,
        ),
        Figure(
            "Network loop, as `betatron`",
            2800,
            latency_ns(network),
            "ns",
            "predicted",
            f"{_THESIS}, 5.5",
            whole_turns,
        ),
        Figure(
            "The network's extra time before the DAC",
            300,
            longer_ns,
            "ns",
            "predicted",
            f"{_THESIS}, 5.3 and 5.5",
            "A miss if the published 0.3 us is all work. It is also close to one DAC slot, "
            "which any delay across a slot's edge would give.",
        ),
    ]
