"""Gymnasium environments"""

import time

import gymnasium
import numpy as np
from measuring import Row, best_seconds
from plain_environment import PlainOscillator

STEPS = 2048


def steps_per_s(env, action, episodes):
    """In wall time, resets included."""

    def play():
        for _ in range(episodes):
            env.reset()
            for _ in range(STEPS):
                env.step(action)

    return episodes * STEPS / best_seconds(play, 4, time.perf_counter)


def batched_steps_per_s(twins):
    batch, actions = gymnasium.make_vec("twin.envs:Betatron-v0", twins), np.full((twins, 1), 0.1, np.float32)
    batch.reset(seed=0)
    return (
        twins
        * STEPS
        / best_seconds(lambda: [batch.step(actions) for _ in range(STEPS)], 4, time.perf_counter)
    )


def measure():
    action = np.full(1, 0.1, np.float32)
    plain = steps_per_s(PlainOscillator(), action, 30)
    single = steps_per_s(gymnasium.make("twin.envs:Betatron-v0"), action, 30)
    batched = batched_steps_per_s(256)
    return [
        Row(
            "The plain environment, which has no hardware; resets included in all rows",
            plain / 1e6,
            "M steps/s",
        ),
        Row("`Betatron-v0` against it", single / plain, "x", at_least=0.333),
        Row("256 batched twins on all cores", batched / 1e6, "M steps/s"),
        Row("The same against the plain environment", batched / plain, "x", at_least=20),
    ]
