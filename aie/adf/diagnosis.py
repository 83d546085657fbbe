"""Says why a machine has stopped: a kernel's fault, a deadlock, or the end of its input."""

import signal

from twin.aie.adf.machine import ActorStatus, AdfMachine, MachineFault
from twin.aie.graph import Edge, Kernel
from twin.aie.netlist import Actor
from twin.aie.plio import MAX_VALUES
from twin.models.errors import SimulationError

_MOST_LINES = 12


def check_faults(machine: AdfMachine) -> None:
    state = machine.state()
    if not state.fault:
        return
    actor = machine.layout.netlist.actors[state.actor]
    who = f"'{actor.name}'"
    if state.kernel >= 0:
        kernel = list(machine.kernels)[state.kernel]
        place = machine.libraries[kernel.code].profile.sites[state.site] if state.site >= 0 else ""
        who = f"{place or kernel.code.source}: the kernel '{kernel.name}'"
    offset, size, length = state.number, state.size, state.array_bytes
    if state.fault == MachineFault.OUT_OF_RANGE and state.kernel < 0:
        message = (
            f"The split {who} got a packet with the id {offset}, but has {size} branches. Check the headers."
        )
    elif state.fault == MachineFault.OUT_OF_RANGE:
        where = (
            f"at byte {offset:,} of an array of {length:,} bytes" if length else "outside all of its memory"
        )
        remedy = (
            "Check the index."
            if length
            else "Check the pointer, and acquire an asynchronous buffer before using it."
        )
        message = f"{who} made an out-of-range access of {size:,} bytes {where}. {remedy}"
    elif state.fault == MachineFault.MISALIGNED:
        message = (
            f"{who} made a misaligned vector access, at byte {offset:,} of its array. The hardware would round the "
            "address down to a multiple of 16 bytes. Align the data, or use aie::load_unaligned_v."
        )
    elif state.fault == MachineFault.CRASH:
        causes: dict[int, str] = {
            signal.SIGFPE: "a division by zero",
            signal.SIGSEGV: "a bad pointer or too deep a stack",
        }
        message = (
            f"{who} crashed, by "
            f"{causes.get(offset, 'a trap or undefined behaviour, such as a missing return')}."
        )
    elif state.fault == MachineFault.ENDLESS and state.kernel >= 0:
        message = f"{who} is in an endless loop: it works on and on, and no word crosses the graph's ports."
    elif state.fault == MachineFault.ENDLESS:
        message = f"Deadlock: the graph no longer takes its input.\n{waits(machine, actor)[0]}"
    elif state.fault == MachineFault.ABORTED:
        message = f"{who} crashed. {machine.printed().splitlines()[-1]}"
    elif state.fault == MachineFault.LOCK_MISUSE:
        message = f"{who} {'acquires a buffer that it holds' if offset else 'releases a buffer that it does not hold'}."
    else:
        message = (
            f"The output {who} got over {MAX_VALUES:,} words. "
            "Look for an endless loop, or give run() a number of iterations."
        )
    raise SimulationError(message)


def check_finished(machine: AdfMachine, is_counted: bool) -> str:
    """At rest, each core must have done its iterations or used up the input. Returns a note if that ended it early."""
    notes = []
    is_endless = not is_counted or any(_never_returns(machine, each) for each in machine.layout.cores)
    for core, kernels in machine.layout.cores.items():
        state = machine.actor_state(core)
        if state.state not in (ActorStatus.FINISHED, ActorStatus.PAUSED):
            lines, is_starved = waits(machine, core)
            if not is_starved:
                raise SimulationError(f"Deadlock in the graph '{machine.design.name}':\n{lines}")
            if not is_endless and not state.iterations:
                raise SimulationError(
                    f"The kernel '{kernels[0].name}' did not finish its first iteration:\n{lines}\nGive "
                    "the graph more input."
                )
            if not is_endless:
                notes.append(
                    f"The kernel '{kernels[0].name}' did only {state.iterations:,} of its iterations:\n{lines}"
                )
    return notes[0] if notes else ""


def _never_returns(machine: AdfMachine, core: Kernel) -> bool:
    for kernel in machine.layout.cores[core]:
        library, state = machine.libraries[kernel.code], machine.kernel_state(kernel)
        if library.function_of(kernel.code) in library.profile.endless or state.rounds > state.returns:
            return True
    return False


def waits(machine: AdfMachine, start: Actor) -> tuple[str, bool]:
    """Who waits for whom, and whether that ends at something that has done all it was asked to."""
    netlist = machine.layout.netlist
    paths: list[tuple[Actor, list[str]]] = [(start, [])]
    seen = {start}
    # A merge waits for any of its branches, so each is followed, and one that merely ran dry is excuse enough.
    while True:
        actor, lines = paths.pop(0)
        state = machine.actor_state(actor)
        following = netlist.awaited(actor, state.state, state.waits_on)
        if state.state == ActorStatus.NEEDS_TOKEN:
            channel, reader = netlist.readers[state.waits_on]
            ports = actor.program.ports.values() if isinstance(actor, Kernel) else ()
            # A buffer's free halves come back through the slot after its own.
            name = next((port.name for port in reversed(list(ports)) if port.slot <= reader.slot), "")
            # Where kernels share a tile, each port's name already holds its kernel's.
            owner = "" if "." in name else f"{actor.name}."
            port = f" at {owner}{name}" if name else ""
            line = f"{actor.name} waits{port} for {channel.writer.name}"
        elif state.state == ActorStatus.NEEDS_ROOM:
            channel, reader = netlist.readers[state.waits_on]
            line = (
                f"{actor.name} waits at {channel.name} for room towards {reader.name} (all {reader.capacity} "
                "places are taken)"
            )
        elif state.state == ActorStatus.NEEDS_GRANT:
            line = f"{actor.name} waits for a packet on any of its {len(following)} branches"
        elif isinstance(actor, Edge):
            return _text([*lines, f"{actor.name} has sent all of its {state.words:,} words"]), True
        elif state.state == ActorStatus.NEEDS_HOST:
            kernel = list(machine.kernels)[state.kernel]
            name = kernel.terminals[state.waits_on].with_alias
            # Writes that have run out end a run as input does. A parameter that never got one is a mistake.
            has_run = machine.kernel_state(kernel).returns > 0
            return _text([*lines, f"{actor.name} waits for the host to update the parameter {name}"]), has_run
        else:
            return _text([*lines, f"{actor.name} has done its {state.iterations:,} iterations"]), True
        paths += [(other, [*lines, line]) for other in following if other not in seen]
        seen.update(following)
        if not paths:
            advice = (
                "These waits close a circle. Deepen a stream with fifo_depth(), or change the order of the "
                "accesses."
            )
            return _text([*lines, line, advice]), False


def _text(lines: list[str]) -> str:
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES // 2], "...", *lines[-_MOST_LINES // 2 :]]
    return "\n".join(f"  {line}" for line in lines)
