"""The real firmware: an ADF graph with C++ kernels, compiled and run in the loop."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from twin.aie.adf.accuracy import Estimate, caveat
from twin.aie.adf.bounds import Bounds, MeasuredCycles
from twin.aie.adf.design import Terminal
from twin.aie.adf.firmware import AdfFirmware, LoopTiming, Wiring, check_loop, load_firmware
from twin.aie.adf.machine import address_of
from twin.aie.adf.parameters import content_for, flat, read_values, upload_order
from twin.aie.adf.project import Project
from twin.aie.arithmetic import ShiftRegister, shift_register
from twin.aie.search import GraphTiming
from twin.controllers.doubts import Doubt
from twin.controllers.policy import Explorer, PolicyController, Width, explore, observe
from twin.controllers.timing import graph_stage, step_cycles
from twin.formatting import Summary
from twin.models.block import Block, Outcome, Word
from twin.models.errors import InputError, SimulationError
from twin.models.jit import inlined
from twin.models.native import call_c
from twin.models.network import Floats, Network
from twin.models.part import Policy, Setup, register
from twin.models.settings import FileName


@register("controller", "adf")
class AdfController(PolicyController):
    """An unedited ADF project. The fabric sends it each sample, and takes the action from one of its outputs.

    With `upload`, its run-time parameters hold a dense network, which can be trained or read from `weights`.
    """

    graph: FileName
    """The C++ file with the graph and its main()."""
    include: tuple[FileName, ...] = ()
    """Further folders with headers and kernels."""
    defines: tuple[str, ...] = ()
    """Macros, each as `NAME` or `NAME=VALUE`."""
    data: FileName | None = None
    """The folder of the files that main() opens, and of those that any other input PLIO replays without end."""
    input: str | None = None
    """The PLIO that takes the samples, if there are several."""
    output: str | None = None
    """The PLIO that gives the action, if there are several."""
    window: Width = 1
    """Samples that the fabric sends in each step, the newest first. With 1, the graph keeps its own history."""
    outputs: Width = 1
    """Values in an action."""
    output_values: Width | None = None
    """Values that the graph gives for each action, if that is more. The action is the first of them."""
    input_scale: float | None = Field(None, gt=0)
    """What the graph gets for a sample of full scale. By default 1 for floats, 128 for int8, and else 32768."""
    output_scale: float | None = Field(None, gt=0)
    """What the graph gives for an action of full scale, with the same default."""
    parameters: dict[str, float | tuple[float, ...] | str] = Field(default_factory=dict)
    """Run-time parameters by the name of their port: a number, a list, or a file that is named from the graph's folder.
    The others keep what main() writes before it first waits."""
    upload: dict[str, Annotated[tuple[str, ...], Field(min_length=1)]] = Field(default_factory=dict)
    """The parts of the network that each run-time parameter holds, such as `["weights1.T", "bias1"]`. Weights go by
    rows, one for each output, or with `.T` by columns. A part may also be a file of indices into all parts in their
    order, where -1 is a zero."""
    latency_cycles: int | None = Field(None, ge=1, le=10_000_000)
    """A bound on the graph's latency, in AI Engine cycles, if it can take longer than probing shows."""
    hold_until_cycles: int = Field(0, ge=0, le=10_000_000)
    """The fabric holds each action until so many AI Engine cycles after its sample, if the graph is faster."""
    measured_cycles: MeasuredCycles | None = None
    """`{ latency = ..., interval = ... }` from AMD's simulator or the board. They replace the twin's estimate."""
    estimate: Estimate = "central"
    """`slowest` and `fastest` put each kernel's cycles at that end of the error range of its class, and
    `fastest` times every step like the quickest. A check tries both, as far as `measured_cycles` leave a doubt."""

    @field_validator("parameters", "upload", mode="before")
    @classmethod
    def _with_dotted_names(cls, table: object) -> object:
        """TOML reads the name `filter.taps` as a table within a table."""
        return dict(_leaves(table)) if isinstance(table, dict) else table

    @property
    def actions(self) -> int:
        return self.outputs

    def doubts(self, setup: Setup, summary: Summary) -> list[Doubt]:
        bounds = self._bounds(setup, self.policy(setup))
        if self.measured_cycles:
            return self._doubts_of_measured(bounds)
        remedies = {"slowest": self._if_slower(bounds, setup, summary), "fastest": self._if_faster(bounds)}
        return [
            Doubt(
                {"controller.estimate": end},
                f"at the {end} that the kernels' estimated cycles may be (controller.estimate = '{end}')",
                f"measure the graph and give controller.measured_cycles = {{ latency = ..., interval = ... }}{remedy}",
            )
            for end, remedy in remedies.items()
            if end != self.estimate
        ]

    def _if_slower(self, bounds: Bounds, setup: Setup, summary: Summary) -> str:
        """What a measurement has to show, and how to do without one."""
        own, most_interval = bounds.pace("central").timing, step_cycles(setup)
        text = f". The twin expects {own.latency_cycles:,} and {own.interval_cycles:,} cycles"
        if (slack_ns := summary.get("slack_ns")) is not None:
            timed = self._held(bounds.pace(self.estimate).timing)
            most_latency = timed + int(slack_ns * setup.scenario.aie.clock_mhz / 1000)
            text += f", and the loop allows about {most_latency:,} and {most_interval:,}"
        with suppress(SimulationError):
            slowest = bounds.pace("slowest").timing
            if slowest.interval_cycles <= most_interval and slowest.latency_cycles > self.hold_until_cycles:
                text += f". Or {_holding(slowest)}, and tune or train the controller for that delay"
        return text

    def _if_faster(self, bounds: Bounds) -> str:
        own = bounds.pace("central").timing
        return f", or {_holding(own)}" if own.latency_cycles > self.hold_until_cycles else ""

    def _doubts_of_measured(self, bounds: Bounds) -> list[Doubt]:
        """A measurement of the slowest step says nothing of a quicker one, whose kick may come a turn early."""
        slowest, quickest = (bounds.pace(each).timing for each in ("central", "fastest"))
        if self._held(slowest) == self._held(quickest):
            return []
        if self.estimate == "fastest":
            return [
                Doubt({"controller.estimate": "central"}, "in the graph's slowest steps", _holding(slowest))
            ]
        remedy = f"{_holding(slowest)}, or give controller.measured_cycles.least_latency"
        return [Doubt({"controller.estimate": "fastest"}, "in the graph's quickest steps", remedy)]

    def _held(self, timing: LoopTiming) -> int:
        """The latency that the loop sees."""
        return max(timing.latency_cycles, self.hold_until_cycles)

    def unused_keys(self) -> dict[str, str]:
        keys = () if self.upload else ("weights", "hidden", "activation", "observed_samples")
        return dict.fromkeys(keys, "no controller.upload leads a network to the graph's parameters")

    def is_untrained(self, setup: Setup) -> bool:
        return bool(self.upload) and super().is_untrained(setup)

    def build(self, setup: Setup) -> list[Block]:
        if setup.policy and not self.upload:
            raise InputError(
                "controller.upload is empty, so a policy cannot reach the graph. "
                "Name the parameters that hold its weights."
            )
        policy = self.policy(setup)
        bounds = self._bounds(setup, policy)
        firmware, (timing, wiring, most_cycles) = bounds.firmware, bounds.pace(self.estimate)
        machine = firmware.started(wiring, bounds.values, timing.period_cycles, most_cycles)
        state = _Fabric(
            address_of("twin_step"),
            machine.handle,
            shift_register(wiring.inputs),
            wiring.input_scale,
            self.output_scale or _full_scale(wiring.output.format),
            np.zeros(wiring.inputs),
            np.zeros(wiring.outputs),
            np.zeros(self.actions, np.float32),
            self.explorer(setup, policy),
        )
        stage = graph_stage(
            "controller", GraphTiming(self._held(timing), timing.interval_cycles, timing.capacity), setup
        )
        block = self.block([stage], _step, state, setup.sample_width)

        def outcome() -> Outcome:
            check_loop(machine, wiring)
            is_rough = not self.measured_cycles and any(each == "scalar" for _, each in timing.classes)
            figures = {
                "latency_cycles": timing.latency_cycles,
                "least_latency_cycles": timing.least_latency_cycles,
                "most_latency_cycles": timing.most_latency_cycles,
                "interval_cycles": timing.interval_cycles,
                "depends_on_values": timing.depends_on_values,
                "rough": is_rough,
                "notes": [*self._notes(timing), *firmware.layout.notes],
            }
            return {"firmware": figures}

        # A step cannot raise, so faults are looked for between chunks. That also keeps lanes from sharing one machine.
        return [replace(block, prepare=lambda *_: check_loop(machine, wiring), outcome=outcome)]

    def _bounds(self, setup: Setup, policy: Policy) -> Bounds:
        clock_mhz, data = setup.scenario.aie.clock_mhz, Path(self.data) if self.data else None
        project = Project(Path(self.graph), tuple(map(Path, self.include)), self.defines, data)
        firmware = load_firmware(project, clock_mhz)
        wiring = self._wiring(firmware, setup)
        values = tuple((self._given(firmware) | self._uploaded(firmware, policy, setup)).items())
        step_fs = setup.scenario.resampling.samples_per_step(self) * float(setup.turn_clock.period_fs)
        cycles = step_fs * clock_mhz * 1e-9
        return Bounds(firmware, wiring, values, cycles, self.latency_cycles, self.measured_cycles)

    def _wiring(self, firmware: AdfFirmware, setup: Setup) -> Wiring:
        if (self.output_values or self.outputs) < self.outputs:
            raise InputError(
                f"controller.output_values = {self.output_values} is less than controller.outputs. Raise it."
            )
        sample_port, action_port = firmware.port(self.input, True), firmware.port(self.output, False)
        scale = self.input_scale or _full_scale(sample_port.format)
        return Wiring(
            sample_port,
            action_port,
            self.window * setup.sample_width,
            self.output_values or self.outputs,
            scale,
        )

    def _notes(self, timing: LoopTiming) -> Iterator[str]:
        if timing.depends_on_values:
            yield (
                "The graph's latency depends on its values: "
                f"{timing.least_latency_cycles:,} to {timing.most_latency_cycles:,} "
                f"cycles were seen, and the loop is timed with a bound of {timing.latency_cycles:,}."
            )
        if self.measured_cycles:
            yield (
                "The graph is timed with controller.measured_cycles. The twin's own estimate of its latency is "
                f"{timing.most_latency_cycles:,} cycles."
            )
        else:
            yield caveat({each for _, each in timing.classes})

    def _given(self, firmware: AdfFirmware) -> dict[Terminal, bytes]:
        contents: dict[Terminal, bytes] = {}
        for name, value in self.parameters.items():
            with _naming(f"controller.parameters.{name}"):
                numbers = (
                    read_values(Path(self.graph).parent / value)
                    if isinstance(value, str)
                    else np.array(value, np.float64)
                )
                contents |= {
                    each: content_for(each, numbers) for each in firmware.design.parameters_named(name)
                }
        return contents

    def _uploaded(self, firmware: AdfFirmware, policy: Policy, setup: Setup) -> dict[Terminal, bytes]:
        if not self.upload:
            return {}
        network = policy.network
        self._check_shape(network, setup)
        layers = network.dense_layers()
        numbers = flat(layers)
        contents, sent = dict[Terminal, bytes](), np.zeros(len(numbers), bool)
        for name, pieces in self.upload.items():
            with _naming(f"controller.upload.{name}"):
                sent[order := upload_order(pieces, layers, Path(self.graph).parent)] = True
                contents |= {
                    each: content_for(each, numbers[order], padded=True)
                    for each in firmware.design.parameters_named(name)
                }
        if missing := np.count_nonzero(~sent[:-1]):
            raise InputError(
                f"controller.upload leaves out {missing:,} of the network's {len(numbers) - 1:,} "
                "parameters. List every layer's weights and bias."
            )
        if both := contents.keys() & self._given(firmware).keys():
            raise InputError(
                f"controller.upload and controller.parameters both set {min(map(str, both))}. Remove one."
            )
        return contents

    def _check_shape(self, network: Network, setup: Setup) -> None:
        """The C++ fixes the network's shape, which the scenario's keys must describe."""
        if not network.is_perceptron or network.normalization is not None:
            raise InputError(
                "controller.upload takes plain dense layers, without a normalisation. "
                "Export this policy with `twin export`."
            )
        found = (network.widths, [str(layer.activation) for layer in network.dense_layers()[:-1]])
        if found != (wanted := (self.widths(setup), [self.activation] * len(self.hidden))):
            raise InputError(
                f"The policy has the widths and activations {found}, but controller.observed_samples, hidden and "
                f"activation say that the graph is built for {wanted}. Use a policy of the graph's shape."
            )


def _holding(timing: LoopTiming) -> str:
    return f"let the fabric hold each action with controller.hold_until_cycles = {timing.latency_cycles}"


def _leaves(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in table.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


@contextmanager
def _naming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def _full_scale(format_: str) -> float:
    return {"float32": 1.0, "int8": 128.0}.get(format_, 32768.0)


class _Fabric(NamedTuple):
    step_address: int
    machine: int
    register: ShiftRegister
    input_scale: float
    output_scale: float
    inputs: NDArray[np.float64]
    outputs: NDArray[np.float64]
    held: Floats
    """The graph's latest action, which stands until it gives another."""
    explorer: Explorer


@inlined
def _step(fabric: _Fabric, turn: int, x: Word, y: Word) -> None:
    newest = observe(fabric.register, x)
    for index in range(len(fabric.inputs)):
        fabric.inputs[index] = fabric.register.samples[newest + index] * fabric.input_scale
    if call_c(fabric.step_address, (fabric.machine, fabric.inputs, len(fabric.inputs), fabric.outputs)):
        for index in range(len(fabric.held)):
            fabric.held[index] = fabric.outputs[index] / fabric.output_scale
    explore(fabric.explorer, fabric.held, y)
