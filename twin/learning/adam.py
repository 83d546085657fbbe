"""Torch's fused Adam without its `Optimizer` class, whose first use spends a second importing torch's compiler."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.adam import adam


class Adam:
    """As much of an optimiser as Stable-Baselines3 uses. It gives the weights that `torch.optim.Adam` does."""

    def __init__(self, parameters: Iterable[torch.Tensor], lr: float, eps: float = 1e-8) -> None:
        self._parameters, self._eps = list(parameters), eps
        self.param_groups: list[dict[str, Any]] = [{"lr": lr}]
        self._moments = [
            {"mean": torch.zeros_like(each), "square": torch.zeros_like(each), "steps": torch.zeros(())}
            for each in self._parameters
        ]

    def tensors(self) -> dict[str, torch.Tensor]:
        """Its state, which is changed in place."""
        return {
            f"{number}/{name}": tensor
            for number, moments in enumerate(self._moments)
            for name, tensor in moments.items()
        }

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        used = [
            (parameter, parameter.grad, *moments.values())
            for parameter, moments in zip(self._parameters, self._moments, strict=True)
            if parameter.grad is not None
        ]
        parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        with torch.no_grad():
            adam(
                parameters,
                gradients,
                means,
                squares,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.param_groups[0]["lr"],
                weight_decay=0.0,
                eps=self._eps,
                maximize=False,
            )
