"""The leanest Gymnasium oscillator: no delay, noise, hardware, checks or wrappers. The yardstick for speed."""

import cmath

import gymnasium
import numpy as np


class PlainOscillator(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (8,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    turn = cmath.rect(1 - 2e-4, 2 * cmath.pi * 0.228)

    def reset(self, *, seed=None, options=None):
        self.z, self.steps, self.history = 1 + 0j, 0, np.zeros(8, np.float32)
        return self.history.copy(), {}

    def step(self, action):
        self.z = self.z * self.turn + 0.01j * float(action[0])
        self.history[1:] = self.history[:-1]
        self.history[0] = x = self.z.real
        self.steps += 1
        return self.history.copy(), -x * x, False, self.steps == 2048, {}
