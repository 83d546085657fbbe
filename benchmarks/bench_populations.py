"""Populations"""

import time
from unittest.mock import patch

from measuring import Row, best_seconds

import twin
from twin.learning.tasks import EVALUATION_EPISODE
from twin.models.part import Setup
from twin.models.vlasov.bunch import coast
from twin.results.population import run_all

MEMBERS = 16
BEAM_S = 0.02


def wall_s(job, cores):
    with patch("numba.config.NUMBA_NUM_THREADS", cores):
        return best_seconds(job, 3, time.perf_counter)


def bursting_rows():
    base = twin.load("microbunching-fast")
    turns_per_step = Setup(base).samples // base.episode.steps
    base = base.with_values({"episode.steps": round(BEAM_S / base.machine.turn_s / turns_per_step)})
    gain = base.controller.gain
    members = [base.with_values({"controller.gain": gain * (1 + number / 100)}) for number in range(MEMBERS)]
    setup = Setup(base)
    bunch = base.beam.warmed_up(setup).bunch

    def population():
        for _ in run_all(Setup(member, EVALUATION_EPISODE) for member in members):
            pass

    population()
    bare_s = best_seconds(lambda: coast(bunch.copy(), setup.turns, every=1024), 5, time.perf_counter)
    one_s, two_s = wall_s(population, 1), wall_s(population, 2)
    return [
        Row(
            f"{MEMBERS} bursting loops of 20 ms: each over the bare solver",
            one_s / MEMBERS / bare_s,
            "x",
            at_most=1.2,
        ),
        Row("The same population on two cores against one", one_s / two_s, "x", at_least=1.8),
    ]


def measure():
    settings = [{"controller.gain": 0.1 + number / 1000} for number in range(256)]
    twin.evaluate("betatron-fir", settings[:16])
    seconds = wall_s(lambda: twin.evaluate("betatron-fir", settings), 2)
    return [
        *bursting_rows(),
        Row("`twin.evaluate` of 256 betatron filters, with summaries and scores", seconds, "s"),
    ]
