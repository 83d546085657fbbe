"""The rig is a loop with its bench, as both are being described. It has the parts that surround every top level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from twin.cosim.build import Build, Harness, Simulator, build
from twin.cosim.description import (
    NEVER,
    RECORD_HEAD,
    Answer,
    Bench,
    Domain,
    Role,
    TapPoint,
    Value,
    identifier,
    words_for,
)
from twin.cosim.failures import unsupported
from twin.cosim.ledger import RING_TURNS
from twin.engines.record import Record
from twin.models.block import Outcome
from twin.models.errors import InputError
from twin.models.graph import Counts
from twin.models.hardware import pcg
from twin.models.hardware.kapture import PACKER_CYCLES
from twin.models.loop import Loop
from twin.models.part import Setup
from twin.models.timing import Pause, Source, Stage, Windows, decimation

LEAST_PLACES = 1024  # so that most scenarios share one build
MOST_BUNCHES = 256
_PAUSES = 2
"""That kf_bench_stage has."""


class Stream(NamedTuple):
    """Signals of the bench. A model's values stay in Python until they are asked for, so it has no data."""

    valid: str
    ready: str
    data: str = ""
    port: str = ""
    """For messages."""

    @property
    def moves(self) -> str:
        return f"{self.valid} && {self.ready}"

    def as_ports(self, prefix: str) -> dict[str, Value]:
        return {f"{prefix}tvalid": self.valid, f"{prefix}tready": self.ready, f"{prefix}tdata": self.data}


@dataclass
class Rig:
    """What the description of a top level, and the attachments of the scenario's parts, add to."""

    loop: Loop
    setup: Setup
    record: Record
    bench: Bench = field(default_factory=Bench)
    modelled: list[str] = field(default_factory=list)
    """The stages that the bench plays by their timing, and whose data functions run in Python."""
    noise: pcg.Exploration | None = None
    """Of a modelled controller whose draws come from the Verilog."""
    adc_field: int = 0
    """The address in the inbox of the ADC's codes."""
    trailing_fs: int = 0
    """How long the episode goes on after its last beat, where no stage is known to hold an item."""
    frames_fs: list[int] = field(default_factory=list)
    """When the link's frames became whole, if it has any."""
    statuses: dict[str, int | None] = field(default_factory=dict)
    """What was read from registers after the episode."""
    status_points: dict[int, list[str]] = field(default_factory=dict)
    """The names of those registers, by the point that reports them."""
    completions: list[Callable[[dict[str, Counts]], None]] = field(default_factory=list)
    """Called before the record is closed, to add logs and counts of stages that no tap sees."""
    outcomes: list[Callable[[], Outcome]] = field(default_factory=list)
    """Called at the end. They may raise a `Failure`; their numbers join the summary."""
    unmeasured: list[str] = field(default_factory=list)
    """The dotted keys of the summary that nothing in this HDL shows."""
    findings: list[str] = field(default_factory=list)
    """Sentences on faults of the HDL that this episode survived. Each makes a check fail."""
    never_reached: list[str] = field(default_factory=list)
    """Sentences on what was not tried."""
    suspects: dict[str, str] = field(default_factory=dict)
    """By stage: what to add to a failure there, if a user's module plays a part in it."""

    def __post_init__(self) -> None:
        self.scenario = self.setup.scenario.ring("The rtl engine")
        self.fabric = self.bench.clock("aclk", self.setup.fabric_clock)
        source = self.loop.graph.nodes[0]
        assert isinstance(source, Source)
        self.source = source

    def built(self, simulator: Simulator, waves: bool = False) -> Build:
        """A user's HDL may hang or crash, so only a bench of bundled cores runs in this process."""
        design = self.bench.design()
        is_fast = simulator == "verilator" and not waves
        harness: Harness = "library" if is_fast and not design.folder else "program"
        return build(design, simulator, harness, waves=waves, coverage=is_fast and bool(design.folder))

    def stage(self, name: str) -> Stage:
        return self.loop.graph.stage(self.loop.graph.index[name])

    def entry(self, stage: str, port: str = "") -> TapPoint:
        """The point at which items enter a stage."""
        graph = self.loop.graph
        return TapPoint(Role.FOLLOW, graph.nodes[graph.feeders[graph.index[stage]][0]].name, stage, port)

    def turn_at(self, time_fs: int) -> int:
        """The one that was sampled last."""
        return min(max(0, self.loop.turn_clock.edge_after(time_fs) - 1), self.loop.turns - 1)

    def beat_fs(self, turn: int, beat: int) -> int:
        """When it leaves the packer."""
        source = self.source
        return source.clock.time_fs(source.first_cycle + turn * source.period_cycles + beat)

    def play_adc(self, lacks_frame: Value = "1'b0") -> Domain:
        """KAPTURE's ADCs, on the wires s_axis_adc_*."""
        scenario, source, bench = self.scenario, self.source, self.bench
        if (bunches := scenario.link.streamed_bunches(scenario.machine)) > MOST_BUNCHES:
            raise unsupported(f"link.bunches = {bunches}", "is more than a quantum's byte can number")
        if scenario.digitiser.latency_cycles(self.setup) < 2:
            raise unsupported(
                f"digitiser.latency_ns = {scenario.digitiser.latency_ns:g}", "is under two of its clocks"
            )
        domain = bench.clock("kapture_clk", source.clock)
        settings = [
            source.first_cycle - PACKER_CYCLES,
            source.period_cycles,
            self.loop.turns,
            scenario.select.bunch,
        ]
        self.adc_field = bench.new_field(1 + RING_TURNS)
        bench.wires(s_axis_adc_tdata=192, s_axis_adc_tuser=1, s_axis_adc_tvalid=1, adc_lacks=1, bunch=8)
        parameters = {
            "TABLE": bench.table(settings),
            "FIELD": self.adc_field,
            "POINT": bench.point(TapPoint(Role.STARVED)),
            "RING_TURNS": RING_TURNS,
        }
        streams = {name: f"s_axis_adc_{name}" for name in ("tdata", "tuser", "tvalid")}
        bench.place(
            "kf_bench_adc",
            "adc",
            parameters,
            clk=domain.clk,
            next_edge=domain.edge,
            lacks_frame=lacks_frame,
            lacks="adc_lacks",
            **streams,
        )
        bench.add(f"assign bunch = inbox[{self.constant(scenario.select.bunch)}];")
        bench.lacking.append("adc_lacks")
        return domain

    def constant(self, number: int) -> int:
        """The address in the inbox of a number that may change without a new build."""
        address = self.bench.new_field(1)
        self.bench.head[address] = number
        return address

    def play_stage(
        self,
        stage: Stage,
        entering: Domain,
        leaving: Domain,
        source: Stream,
        sink: Stream,
        bits: int = 1,
        watched: Value = "1'b1",
    ) -> tuple[str, str]:
        """A hard block by its timing, which carries `bits` of data. Returns the wires of its fate and its fill."""
        name, fate, fill = self._timing_wires(stage)
        self.bench.place(
            "kf_bench_stage",
            name,
            {**self._stage_parameters(stage, leaving), "WIDTH": bits},
            in_clk=entering.clk,
            in_edge=entering.edge,
            in_data=source.data if sink.data else "1'b0",
            in_valid=source.valid,
            in_watched=watched,
            in_ready=source.ready,
            fate=fate,
            fill=fill,
            out_clk=leaving.clk,
            out_edge=leaving.edge,
            out_data=sink.data,
            out_valid=sink.valid,
            out_ready=sink.ready,
        )
        return fate, fill

    def play_models(
        self, names: Sequence[str], source: Stream, sink: Stream, floats: int, record: bool = False
    ) -> None:
        """Stages of models between two streams of float32 values. `floats` leave, after a record's head if asked."""
        bench, fabric = self.bench, self.fabric
        if not names:
            bench.add(
                f"assign {sink.data} = {source.data}, {sink.valid} = {source.valid}, {source.ready} = {sink.ready};"
            )
            return
        self.modelled += names
        for name in names:
            stage, wire = self.stage(name), identifier(name)
            onward = Stream(f"{wire}_out_valid", f"{wire}_out_ready")
            bench.wires(**{onward.valid: 1, onward.ready: 1})
            if max(stage.emits) > 1:
                fate, fill = self._play_groups(stage, source, onward)
            else:
                fate, fill = self.play_stage(stage, fabric, fabric, source, onward)
            maker = self.loop.maker_of_words_entering(name)
            # Only the first stage has data in Verilog: the actions, or else the sample.
            given = 0 if not source.data else self.loop.actions if maker is self.loop.controller else 1
            point = replace(self.entry(name, source.port), words=words_for(32 * given), floats=given)
            bench.tap(
                point, fabric.clk, source.moves, source.data or 0, 32 * given or 1, fate=fate, fill=fill
            )
            source = onward
        bits = 32 * (floats + RECORD_HEAD * record)
        made = min(floats, self.loop.width_of(self.loop.maker_of_words_leaving(names[-1])))
        answer = Answer(names[-1], bench.new_field(1 + words_for(bits)), made, record)
        bench.answers.append(answer)
        bench.wires(**{f"{wire}_lacks": 1})
        bench.lacking.append(f"{wire}_lacks")
        bench.add(f"assign {sink.valid} = {source.valid}, {source.ready} = {sink.ready};")
        bench.place(
            "kf_bench_answer",
            f"{wire}_answer",
            {"FIELD": answer.field, "WIDTH": bits},
            clk=fabric.clk,
            valid=sink.valid,
            ready=sink.ready,
            data=sink.data,
            lacks=f"{wire}_lacks",
        )

    def _play_groups(self, stage: Stage, source: Stream, sink: Stream) -> tuple[str, str]:
        single = replace(stage, emits=[min(items, 1) for items in stage.emits])
        if len(set(stage.emits) - {0}) > 1:
            raise _beyond_the_bench(stage)
        name, fate, fill = self._timing_wires(stage)
        self.bench.place(
            "kf_bench_filter",
            name,
            {**self._stage_parameters(single, self.fabric), "GROUP": self.bench.table([max(stage.emits)])},
            clk=self.fabric.clk,
            next_edge=self.fabric.edge,
            in_valid=source.valid,
            in_ready=source.ready,
            fate=fate,
            fill=fill,
            out_valid=sink.valid,
            out_ready=sink.ready,
        )
        return fate, fill

    def _timing_wires(self, stage: Stage) -> tuple[str, str, str]:
        """A name for the stage's instance, and new wires for its fate and its fill."""
        name = f"{identifier(stage.name)}_timing"
        self.bench.wires(**{f"{name}_fate": 2, f"{name}_fill": 32})
        return name, f"{name}_fate", f"{name}_fill"

    def _stage_parameters(self, stage: Stage, leaving: Domain) -> dict[str, Value]:
        """Those of kf_bench_stage, with its table."""
        is_link = stage.name == "link"
        if (
            (not is_link and (stage.clock != self.setup.fabric_clock or stage.lost_turns))
            or tuple(stage.emits) != decimation(len(stage.emits))
            or not len(set(stage.intervals)) == stage.credit_cycles == stage.frame_items == 1
            or stage.when_full != "stall"
            or stage.opens_fs
            or stage.most_items
            or len(stage.pauses) > _PAUSES
        ):
            raise _beyond_the_bench(stage)
        edges = leaving.clock.edge_after(stage.clock.time_fs(0) + stage.delay_fs) + stage.latency_cycles - 1
        # In the order of the addresses that kf_bench_stage.sv names.
        numbers = [edges, stage.capacity or 2**32 - 1, stage.intervals[0], len(stage.emits)]
        for pause in [*stage.pauses, *[Pause(NEVER, 0)] * _PAUSES][:_PAUSES]:
            numbers += [pause.period, pause.length, -pause.first % pause.period]
        stalls = _flat(
            [(stage.clock.edge_from(start), stage.clock.edge_from(stop)) for start, stop in stage.stalls_fs]
        )
        losses_at = len(numbers) + 1 + len(stalls)
        numbers += [losses_at, *stalls, *_flat(stage.lost_turns)]
        places = max(LEAST_PLACES, 2 << (edges + stage.capacity).bit_length())
        return {"TABLE": self.bench.table(numbers), "PLACES": places}


def _beyond_the_bench(stage: Stage) -> InputError:
    return unsupported(f"The timing of '{stage.name}'", "is more than the bench's stage can model")


def _flat(windows: Windows) -> list[int]:
    return [*(min(max(limit, 0), NEVER - 1) for window in windows for limit in window), NEVER, NEVER]
