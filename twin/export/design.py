"""What is to be exported: a scenario's controller, in the terms that all targets share."""

from dataclasses import dataclass, replace

import numpy as np

from twin.aie.arithmetic import padded
from twin.aie.settings import AieSettings
from twin.controllers.fabric_policy import FabricController
from twin.controllers.fir import FirFilter
from twin.controllers.gru import GruController
from twin.controllers.linear import Linear
from twin.controllers.mlp import Mlp
from twin.controllers.policy import PolicyController
from twin.faults import Adjustments
from twin.models import network as n
from twin.models.errors import InputError
from twin.models.loop import find_block
from twin.models.part import Setup
from twin.models.timing import Stage
from twin.results.running import run
from twin.scenario.schema import RingScenario

_MOST_TEST_STEPS = 2048
_MOST_TEST_TURNS = 50_000


@dataclass(frozen=True)
class ExportDesign:
    """Each step: shift the sample in, normalise, filter or run the layers, clip, multiply by the gain, accumulate."""

    scenario: RingScenario
    title: str
    stage: Stage
    """The controller's timing in the twin, in cycles of the fabric."""
    sample_width: int
    window: int
    """Values in the shift register: those of the newest sample, then of each older one."""
    aie: AieSettings
    """The mapping, as the loop chose it."""
    gain: float = 1.0
    coefficients: n.Floats | None = None
    """Padded to eights: a FIR filter's, or [c d] of a state-space controller."""
    sample_value: int = 0
    """The one that a filter reads."""
    normalization: n.Normalization | None = None
    gru: n.Gru | None = None
    layers: tuple[n.Dense, ...] = ()
    states: int = 0
    """Of a state-space controller. Its one layer is [a b], and its window is the state and then the sample."""
    limits: tuple[n.Floats, n.Floats] | None = None
    """Before the gain."""
    final_limit: float | None = None
    """After it."""
    delta_limit: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def outputs(self) -> int:
        return self.scenario.controller.actions

    @property
    def action_keys(self) -> dict[str, object]:
        """Those that say how a controller's outputs are to be taken."""
        return {
            "outputs": self.outputs,
            "action_mode": getattr(self.scenario.controller, "action_mode", "direct"),
        }

    @property
    def step_ns(self) -> float:
        """From one sample to the next."""
        setup = Setup(self.scenario)
        return 1e9 * setup.machine.turn_s * setup.samples / setup.steps

    def too_slow(self, what: str, interval_cycles: int, remedy: str) -> str:
        """Sentences for code that needs so many cycles of the fabric for each sample, if that is over a step."""
        interval_ns = 1000 * interval_cycles / self.scenario.fabric.clock_mhz
        if interval_ns <= self.step_ns:
            return ""
        return (
            f"It cannot keep up with the loop, and will drop samples: {what} takes one only every "
            f"{interval_ns:,.0f} ns, but they come every {self.step_ns:,.0f} ns. {remedy}, or raise "
            "resampling.decimation and train or tune for that rate."
        )

    def too_slow_on_the_array(self) -> str:
        wanted, remedy = self.scenario.aie, "Use a smaller controller"
        fixed = {
            "aie.tiles_per_layer": self.layers and not self.states and wanted.tiles_per_layer != "auto",
            "aie.gru": self.gru and wanted.gru != "auto",
        }
        if keys := [key for key, is_fixed in fixed.items() if is_fixed]:
            remedy = f"Set {' and '.join(keys)} to 'auto', use a smaller controller"
        return self.too_slow("the AI Engine", max(self.stage.intervals), remedy)

    def test_vectors(self, with_gain: bool = True) -> tuple[n.Floats, n.Floats]:
        """The samples and the actions of the start of an episode, a row for each step."""
        setup = Setup(self.scenario)
        steps = min(setup.steps, _MOST_TEST_STEPS, max(64, _MOST_TEST_TURNS * setup.steps // setup.samples))
        changes = Adjustments({"episode.steps": steps, **({} if with_gain else {"controller.gain": 1})})
        episode = run(self.scenario.model_copy(update={"faults": {}}).with_values(changes))
        samples = np.array(episode.sample, np.float32).reshape(len(episode.sample), -1)[
            :, : self.sample_width
        ]
        actions = np.array(episode.action, np.float32).reshape(len(samples), -1)
        if self.delta_limit is not None:
            total = np.zeros(self.outputs, np.float32)
            for row in actions:
                row[:] = total = np.clip(total + row, -self.delta_limit, self.delta_limit)
        return samples, actions


def design_of(scenario: RingScenario) -> ExportDesign:
    scenario, notes = _made_repeatable(scenario)
    controller = scenario.controller
    if type(controller) not in (FirFilter, Linear, Mlp, GruController):
        remedy = (
            "Give its weights to 'mlp'." if isinstance(controller, FabricController) else "Use one of those."
        )
        raise InputError(
            f"controller.kind = '{controller.kind}': only 'fir', 'linear', 'mlp' and 'gru' can be exported. {remedy}"
        )
    # The timing of the board, also where a computer runs the controller.
    on_board = scenario.model_copy(
        update={"controller": controller.model_copy(update={"location": "board"}), "faults": {}}
    )
    loop = on_board.loop(Setup(on_board))
    stage = find_block(loop.blocks, "controller").stages[0]
    assert isinstance(stage, Stage)
    takes = find_block(loop.blocks, "controller").takes
    width = takes.width if takes else 1
    design = ExportDesign(scenario, "", stage, width, width, scenario.aie, notes=notes)
    if isinstance(controller, FirFilter):
        response = controller.impulse_response()
        return replace(
            design,
            title=f"a FIR filter of {len(response)} taps",
            window=padded(len(response)),
            gain=controller.gain,
            coefficients=np.pad(response, (0, padded(len(response)) - len(response))),
            sample_value=controller.sample_value or 0,
            final_limit=controller.limit,
        )
    if isinstance(controller, Linear):
        a, b, c, d = controller.matrices()
        columns = len(a) + controller.inputs
        return replace(
            design,
            title=f"a linear controller of {len(a)} states",
            window=padded(columns),
            gain=controller.gain,
            coefficients=np.pad(np.append(c, d), (0, padded(columns) - columns)),
            layers=(n.Dense(np.hstack([a, b]), np.zeros(len(a), np.float32)),),
            states=len(a),
            final_limit=controller.limit,
        )
    assert isinstance(controller, Mlp | GruController)
    return _with_policy(design, controller, Setup(scenario))


def _made_repeatable(scenario: RingScenario) -> tuple[RingScenario, tuple[str, ...]]:
    """Without what exported code has no counterpart for."""
    notes = []
    if isinstance(scenario.controller, PolicyController) and scenario.controller.noise_sigma:
        scenario = scenario.with_values(Adjustments({"controller.noise_sigma": 0})).ring("An export")
        notes.append("The exploration noise is left out.")
    if reloads := [name for name, fault in scenario.faults.items() if fault.kind == "weight_reload"]:
        faults = {name: fault for name, fault in scenario.faults.items() if name not in reloads}
        scenario = scenario.model_copy(update={"faults": faults})
        notes.append(f"Faults that reload the weights are left out: {', '.join(reloads)}.")
    return scenario, tuple(notes)


def _with_policy(design: ExportDesign, controller: Mlp | GruController, setup: Setup) -> ExportDesign:
    network = controller.policy(setup).network
    first, *rest = network.layers
    gru = first if isinstance(first, n.Gru) and isinstance(controller, GruController) else None
    head = n.Network(tuple(rest)) if gru else network
    if network.frames > 1 or not (head.layers and head.is_perceptron):
        odd = next((layer for layer in head.layers if not isinstance(layer, n.Dense | n.Scale)), None)
        found = f"a window of {network.frames} steps" if network.frames > 1 or not odd else n.described(odd)
        raise InputError(
            f"controller.weights = '{controller.weights}' has {found}. Only dense layers can be exported, and with "
            "kind = 'gru' one GRU before them that carries its state."
        )
    layers = head.dense_layers()
    widths = "-".join(str(len(layer.bias)) for layer in layers)
    untrained = () if controller.weights else ("The network is untrained. Give controller.weights.",)
    return replace(
        design,
        title=f"a network of {network.widths[0]}-{f'GRU {gru.hidden}-' if gru else ''}{widths}",
        window=network.widths[0],
        aie=controller.mapping(setup).settings,
        gain=controller.gain,
        normalization=network.normalization,
        gru=gru,
        layers=layers,
        limits=network.action_limits,
        delta_limit=getattr(controller, "delta_limit", None),
        notes=(*design.notes, *network.notes, *untrained),
    )
