"""The processor uploads weights while the loop runs."""

import numpy as np

from twin.aie.arithmetic import perceptron
from twin.controllers.mlp import Kernels, Mlp
from twin.faults import DrawnFault, Incident, Microseconds, Range, Turns
from twin.models.clock import to_fs
from twin.models.errors import InputError
from twin.models.part import register
from twin.models.settings import FileName
from twin.models.windows import merged_windows


@register("faults", "weight_reload")
class WeightReload(DrawnFault):
    """The kernels take up new weights only when they restart, which also empties the shift register."""

    step: Range[Turns]
    """The first step with the new weights."""
    weights: FileName | None = None
    """A network of the same shape. By default the same weights are loaded again."""
    restart_us: Range[Microseconds] = (0.0, 0.0)
    """For so long from that step's turn on, the controller takes no sample."""

    def strike(self, incident: Incident) -> None:
        block, setup = incident.block("controller"), incident.setup
        kernels = block.state
        if not isinstance(kernels, Kernels):
            raise incident.refuse("only a controller of kind 'mlp' reloads its weights. Remove this fault.")
        if kernels.steps_to_restart[0] >= 0:
            raise incident.refuse("an episode can have one reload. Remove one of the faults.")
        kernels.steps_to_restart[0] = step = incident.draw("step", self.step)
        if self.weights:
            try:
                network = (
                    setup.table("controller", Mlp)
                    .model_copy(update={"weights": self.weights})
                    .stored_network()
                )
            except InputError as error:
                raise incident.refuse(str(error).removeprefix("controller.")) from None
            assert network
            new, old = perceptron(network), kernels.network
            if not (
                np.array_equal(new.layers, old.layers)
                and np.array_equal(new.normalization, old.normalization)
            ):
                raise incident.refuse(
                    f"weights = '{self.weights}' differs from the controller in its layers, activations or "
                    "normalisation, and a reload changes only weights. Export one of the same shape."
                )
            block.state = kernels._replace(uploaded=new.parameters)
        stage = incident.stage("controller")
        sampled_fs = incident.time_fs(setup.scenario.gate.trigger_turn + step * setup.samples // setup.steps)
        stall = (sampled_fs, sampled_fs + to_fs(1000 * incident.draw("restart_us", self.restart_us)))
        stage.stalls_fs = merged_windows([*stage.stalls_fs, stall])
