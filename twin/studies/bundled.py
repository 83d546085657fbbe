"""The studies of `twin study`. Each is a sweep."""

from dataclasses import dataclass, field
from typing import Any

from twin.running import run
from twin.scenario import Scenario
from twin.studies.jobs import Job

_NO_LATENCY = {"faults.ideal.kind": "no_latency", "actuator.settling_ns": 0}


@dataclass(frozen=True)
class Study:
    question: str
    scenario: str
    vary: dict[str, Any]
    metrics: tuple[str, ...]
    overrides: dict[str, Any] = field(default_factory=dict)
    job: str | Job = "run"
    seeds: int = 1


def trained_against_baselines(scenario: Scenario, engine: str | None) -> dict[str, Any]:
    from twin.learning.training import train

    training = train(scenario, engine)
    runs = training.judgement.runs | {"untrained": run(scenario, engine)}
    rates = {label: each.summary["damping_rate_per_turn"] for label, each in runs.items()}
    return training.summary | {
        "fir_damping_rate_per_turn": rates["unsaturated FIR"],
        "untrained_damping_rate_per_turn": rates["untrained"],
    }


def trained_without_latency(scenario: Scenario, engine: str | None) -> dict[str, Any]:
    """Damping rates, named by the loop that a policy was trained in and the one that it ran in."""
    from twin.learning.tasks import EVALUATION_EPISODE, without_noise
    from twin.learning.training import train

    loops = {"ideal": scenario.with_values(_NO_LATENCY), "real": scenario}
    policies = {name: without_noise(train(loop, engine).network) for name, loop in loops.items()}
    runs = {
        f"trained_{trained}_run_{ran}": run(
            loops[ran], engine, episode=EVALUATION_EPISODE, policy=policies[trained]
        )
        for trained, ran in (("ideal", "ideal"), ("ideal", "real"), ("real", "real"))
    }
    return {name: each.summary["damping_rate_per_turn"] for name, each in runs.items()}


STUDIES = {
    "fir-gain": Study(
        "Damping against the FIR filter's gain (thesis figure 5.8)",
        "betatron-fir",
        {"controller.gain": "0:0.6:13"},
        ("damping_rate_per_turn", "actuator_saturations"),
        seeds=5,
    ),
    "rewards": Study(
        "Damping after training, by reward and hidden neurons (thesis figure 5.14)",
        "betatron",
        {"training.reward": ["l1", "l2", "tanhsq"], "controller.hidden": [[8], [12], [16]]},
        ("damping_rate_per_turn,fir_damping_rate_per_turn,untrained_damping_rate_per_turn",),
        job=trained_against_baselines,
    ),
    "gain-current": Study(
        "Attenuation of the low-bursting against gain and current (thesis figure 6.12)",
        "microbunching-proportional",
        {"beam.current_ma": "0.135:0.195:7", "controller.gain": [-110, -55, -28, -14, 0]},
        ("attenuation", "fair_test.valid"),
    ),
    "fibre-length": Study(
        "Damping against the fibre's length, with the filter left as it is",
        "betatron-fir",
        {"link.fiber_length_m": "0:400:81"},
        ("damping_rate_per_turn", "latency_ns.max"),
        seeds=3,
    ),
    "policy-size": Study(
        "Latency against the size of the policy",
        "betatron",
        {
            "controller.hidden": [[8], [16], [32], [64], [16, 16], [32, 32]],
            "controller.observed_samples": [8, 16, 32],
        },
        ("blocks.controller.latency_ns.max", "latency_ns.max", "dropped"),
        {"controller.deployed_widths": []},
    ),
    "latency-gap": Study(
        "A policy that was trained with no latency, and then run with it",
        "betatron",
        {"link.fiber_length_m": [1, 80, 155, 230]},
        ("trained_ideal_run_ideal,trained_ideal_run_real,trained_real_run_real",),
        job=trained_without_latency,
    ),
    "dma-stalls": Study(
        "Lost recordings against the DMA's stall and the depth of the spy's FIFO",
        "betatron",
        {"faults.dma.duration_us": "0:200:21", "spy.fifo_depth": [16, 32, 64, 128, 256, 512]},
        ("recordings_lost", "dropped"),
        {"faults.dma": {"kind": "stall", "start_turn": 300, "duration_us": 0}},
    ),
}
