"""The processor uploads weights while the loop runs."""

import math

import numpy as np

from twin.aie.arithmetic import perceptron
from twin.controllers.mlp import Kernels, Mlp
from twin.controllers.rtl import CoreState
from twin.faults import DrawnFault, Incident, Microseconds, Range, Turns
from twin.models.clock import to_fs
from twin.models.errors import InputError
from twin.models.hdl import RegisterWrites
from twin.models.part import register
from twin.models.settings import FileName
from twin.models.windows import merged_windows


@register("faults", "weight_reload")
class WeightReload(DrawnFault):
    """An `mlp` takes up new weights only when its kernels restart, which also empties the shift register. An `rtl`
    controller has its registers written while it runs."""

    step: Range[Turns]
    """The first step with the new weights."""
    weights: FileName | None = None
    """For an `mlp`: a network of the same shape. By default the same weights are loaded again."""
    registers: RegisterWrites | None = None
    """For an `rtl` controller: [address, value] pairs. By default its own are written again."""
    restart_us: Range[Microseconds] = (0.0, 0.0)
    """For so long from that step's turn on, the controller takes no sample."""

    def strike(self, incident: Incident) -> None:
        block, setup = incident.block("controller"), incident.setup
        step = incident.draw_start("step", self.step, setup.steps)
        if isinstance(block.state, CoreState):
            writes = self.registers or setup.scenario.controller.registers
            if self.weights or not writes:
                raise incident.refuse(
                    "a controller of kind 'rtl' is reloaded through `registers` alone. Give those."
                )
            block.state.reloads.append((step, writes))
        elif isinstance(block.state, Kernels):
            if self.registers:
                raise incident.refuse("a controller of kind 'mlp' has no `registers`. Give `weights`.")
            block.state = self._restarting(incident, block.state, step)
        else:
            raise incident.refuse(
                "only a controller of kind 'mlp' or 'rtl' reloads its weights. Remove this fault."
            )
        turn = setup.scenario.gate.trigger_turn + step * setup.samples // setup.steps
        restart_us = incident.draw("restart_us", self.restart_us)
        incident.notes["end_turn"] = turn + math.ceil(1e-6 * restart_us / setup.machine.turn_s)
        if restart_fs := to_fs(1000 * restart_us):
            stage, sampled_fs = incident.stage("controller"), incident.time_fs(turn)
            stage.stalls_fs = merged_windows([*stage.stalls_fs, (sampled_fs, sampled_fs + restart_fs)])

    def _restarting(self, incident: Incident, kernels: Kernels, step: int) -> Kernels:
        if kernels.steps_to_restart[0] >= 0:
            raise incident.refuse("an episode can have one reload. Remove one of the faults.")
        kernels.steps_to_restart[0] = step
        if not self.weights:
            return kernels
        reloaded = incident.setup.table("controller", Mlp).model_copy(update={"weights": self.weights})
        try:
            network = reloaded.stored_network()
        except InputError as error:
            raise incident.refuse(str(error).removeprefix("controller.")) from None
        assert network
        new, old = perceptron(network), kernels.network
        if not (
            np.array_equal(new.layers, old.layers) and np.array_equal(new.normalization, old.normalization)
        ):
            raise incident.refuse(
                f"weights = '{self.weights}' differs from the controller in its layers, activations or "
                "normalisation, and a reload changes only weights. Export one of the same shape."
            )
        return kernels._replace(uploaded=new.parameters)
