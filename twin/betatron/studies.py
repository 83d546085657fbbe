"""The betatron loop's studies, for `twin study`."""

from twin.formatting import Summary
from twin.results.running import run
from twin.scenario import Scenario
from twin.studies.bundled import Study

_NO_LATENCY = {"faults.ideal.kind": "no_latency", "actuator.settling_ns": 0}
_PAIRINGS = (("ideal", "ideal"), ("ideal", "real"), ("real", "real"))


def trained_against_baselines(scenario: Scenario, engine: str | None) -> Summary:
    from twin.learning.training import train

    training = train(scenario, engine)
    runs = training.judgement.runs | {"untrained": run(scenario, engine)}
    rates = {label: each.summary["damping_rate_per_turn"] for label, each in runs.items()}
    return training.summary | {
        "fir_damping_rate_per_turn": rates["unsaturated FIR"],
        "untrained_damping_rate_per_turn": rates["untrained"],
    }


def trained_without_latency(scenario: Scenario, engine: str | None) -> Summary:
    """Damping rates, named by the loop that a policy was trained in and the one that it ran in."""
    from twin.learning.tasks import EVALUATION_EPISODE, without_noise
    from twin.learning.training import train

    loops = {"ideal": scenario.with_values(_NO_LATENCY), "real": scenario}
    policies = {name: without_noise(train(loop, engine).network) for name, loop in loops.items()}
    runs = {
        _rate_key(trained, ran): run(loops[ran], engine, episode=EVALUATION_EPISODE, policy=policies[trained])
        for trained, ran in _PAIRINGS
    }
    return {name: each.summary["damping_rate_per_turn"] for name, each in runs.items()}


def _rate_key(trained: str, ran: str) -> str:
    return f"damping_rate_per_turn.trained_{trained}_run_{ran}"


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
        (",".join(_rate_key(*pair) for pair in _PAIRINGS),),
        job=trained_without_latency,
    ),
    "dma-stalls": Study(
        "Lost recordings against the DMA's stall and the depth of the spy's FIFO",
        "betatron",
        {"faults.dma.duration_us": "0:200:21", "spy.fifo_depth": [16, 32, 64, 128, 256, 512]},
        ("recordings_lost", "dropped"),
        {"faults.dma": {"kind": "stall", "start_turn": 200, "duration_us": 0}},
    ),
}
