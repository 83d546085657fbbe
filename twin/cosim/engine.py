"""The firmware engine: HDL in a simulator, with the beam and the vendor's hard blocks as models."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from twin.cosim import firmware, waveforms
from twin.cosim.build import Build, Simulator
from twin.cosim.comparing import check_against_compiled
from twin.cosim.coverage import covered
from twin.cosim.exchange import Exchange
from twin.cosim.failures import Failure, FirmwareError, unsupported
from twin.cosim.rig import Rig
from twin.cosim.session import Hang, Window, start
from twin.cosim.sources import gathered, modules_of
from twin.engines import Options
from twin.engines.record import Record
from twin.models.errors import SimulationError
from twin.models.loop import Loop
from twin.models.part import Setup
from twin.models.tools import require
from twin.scenario import RingScenario, Scenario

TURNS_AROUND = (4, 16)
"""That a waveform of some trouble shows before and after its turn. The sample takes a while to go round."""
MOST_REPEATED_TURNS: dict[Simulator, int] = {"icarus": 1500, "verilator": 200_000}
"""That are simulated again for such a waveform. Icarus is tried first, as it needs no time to build."""


def simulate(loop: Loop, options: Options) -> Record:
    assert options.setup
    scenario = options.setup.scenario.ring("The rtl engine")
    if scenario.beam.wiring:
        from twin.cosim import frames  # with the parser, which a loop of bundled cores need not wait for

        return frames.simulate(loop, options)
    rig, rtl = described(loop, options.setup, options.trace), scenario.rtl
    with ExitStack() as stack:
        window = (
            Window(stack.enter_context(waveforms.writing(options.waveform))) if options.waveform else None
        )
        failure = _play(rig, rig.built(rtl.simulator, bool(window)), window, options.progress)
    if failure:  # raised only once the waveform is whole
        error, turn = failure
        if isinstance(error, FirmwareError):
            raise error
        when = f"In {error}" if isinstance(error, Failure) else f"After turn {turn}, {error}"
        message = f"{when} (seed {scenario.seed}, episode {options.setup.episode}, {rtl.simulator})."
        shown = options.waveform or (
            None if isinstance(error, Hang) else waveform_around(options.setup, turn)
        )
        raise FirmwareError(message if shown else f"{message} Add --vcd FILE to see it.", shown)
    return rig.record


def require_tools(scenario: Scenario) -> None:
    """Raise now if the rtl engine would miss a simulator for this scenario."""
    if isinstance(scenario, RingScenario):
        require(scenario.rtl.simulator)
        if any(gathered(module, key).vhdl for key, module in modules_of(scenario).items()):
            require("ghdl")


def described(loop: Loop, setup: Setup, trace: bool = False) -> Rig:
    """The loop with its bench."""
    scenario = setup.scenario
    if scenario.detector.readout:
        raise unsupported(
            f"detector.kind = '{scenario.detector.kind}'", "has a readout of its own, without firmware"
        )
    if setup.sample_width > 1:
        raise unsupported(
            f"A sample of {setup.sample_width} values", "is more than the firmware's stream carries"
        )
    if len(loop.wired_paths) > 1:
        raise unsupported(
            f"A loop of {len(loop.wired_paths)} feedback paths", "has more than the firmware's one"
        )
    # A loop of bundled cores need not wait for the parser to load.
    if scenario.rtl.top or scenario.controller.kind == "top":
        from twin.cosim import own_top

        return own_top.described(loop, setup, trace)
    rig = Rig(loop, setup, Record(loop, trace))
    if scenario.rtl.replace:
        from twin.cosim import replacing

        replacing.describe(rig)
    else:
        firmware.describe(rig)
    return rig


def waveform_around(setup: Setup, turn: int) -> Path | None:
    """Repeat an episode until just after a turn, into a small FST file in the cache. A good run so costs nothing."""
    if setup.scenario.beam.wiring:
        return None
    clock = setup.turn_clock
    first_fs = max(0, clock.time_fs(turn - TURNS_AROUND[0]))

    def repeat(simulator: Simulator, path: Path) -> None:
        fresh = replace(setup)
        rig = described(fresh.scenario.loop(fresh), fresh)
        window = Window(path, first_fs, rig.beat_fs(turn + TURNS_AROUND[1], 0))
        _play(rig, rig.built(simulator, waves=True), window, None, judged=False)

    allowed = ("icarus", setup.scenario.rtl.simulator)
    simulators = [each for each, most in MOST_REPEATED_TURNS.items() if each in allowed and turn < most]
    return waveforms.kept("loop", repeat, simulators)


def _play(
    rig: Rig,
    compiled: Build,
    window: Window | None,
    progress: Callable[[int], object] | None,
    judged: bool = True,
) -> tuple[Failure | SimulationError, int] | None:
    """Run the episode and complete its record. Returns what went wrong, if anything did, and in which turn."""
    with start(compiled, rig.scenario.rtl.timeout_s, window) as session:
        exchange = Exchange(rig, session)
        try:
            exchange.run(progress)
            session.conclude()
            if judged:
                _conclude(exchange)
        except Failure as error:
            return error, error.turn
        except SimulationError as error:
            return error, exchange.turn_now()
    return None


def _conclude(exchange: Exchange) -> None:
    rig, compiled = exchange.rig, exchange.session.compiled
    for complete in rig.completions:
        complete(exchange.tracks.counts)
    record = rig.record.close(exchange.tracks.counts)
    for outcome in rig.outcomes:
        record.outcome |= outcome()
    if rig.scenario.rtl.match_compiled:
        check_against_compiled(rig)
    turns = rig.loop.turn_clock.edge_after(int(exchange.cursor["now_fs"]))
    report = record.outcome["rtl"] = {
        "simulator": compiled.simulator,
        "firmware_hash": compiled.firmware_hash,
        "wakes_per_turn": int(exchange.cursor["wakes"]) / turns,
        "registers": {
            name: None if f"rtl.registers.{name}" in rig.unmeasured else value
            for name, value in rig.statuses.items()
        },
    }
    if compiled.design.folder:
        coverage, unreached = covered(exchange.session.coverage, compiled)
        report |= {"findings": rig.findings, "coverage": coverage}
        report |= {"never_reached": rig.never_reached + unreached}
        report |= {"unmeasured": [key for key in rig.unmeasured if not key.startswith("rtl.")]}
