"""Says who waits for whom once a graph has come to a halt."""

from twin.aie import engine
from twin.aie.graph import Edge, Kernel
from twin.aie.netlist import Actor, Netlist


def chain_of_waits(netlist: Netlist, machine: engine.Machine, start: Actor) -> str:
    """One line for each wait, until they close into a cycle or end at something that has finished."""
    visited: list[Actor] = []
    lines = []
    actor = start
    while actor not in visited:
        visited.append(actor)
        number = netlist.actors.index(actor)
        state, waits_on = machine.actors.state[number], machine.actors.waits_on[number]
        since = f"since cycle {max(machine.actors.clock[number] - engine.SETTLED_CYCLES, 0)}"
        awaited = netlist.awaited(actor, state, waits_on)
        if state == engine.NEEDS_TOKEN:
            channel, reader = netlist.readers[waits_on]
            wanted = "words" if isinstance(actor, Edge) else reader.name
            lines.append(f"{actor.name} waits for {wanted} from {channel.writer.name}, {since}")
        elif state == engine.NEEDS_ROOM:
            _, reader = netlist.readers[waits_on]
            lines.append(
                f"{actor.name} waits for room towards {reader.name} (all {reader.capacity} taken), {since}"
            )
        elif state == engine.NEEDS_GRANT:
            lines.append(f"{actor.name} waits for a packet on any of its {len(awaited)} branches")
        else:
            lines.append(f"{actor.name} {_dead_end(actor, state, waits_on)}")
            return "\n".join(f"  {line}" for line in lines)
        actor = min(awaited, key=lambda other: machine.actors.iterations[netlist.actors.index(other)])
    cycle = " -> ".join(member.name for member in [*visited[visited.index(actor) :], actor])
    return "\n".join(f"  {line}" for line in [*lines, f"The cycle of waits: {cycle}"])


def _dead_end(actor: Actor, state: int, parameter: int) -> str:
    if state == engine.NEEDS_HOST and isinstance(actor, Kernel):
        return f"waits for the host to write its parameter '{list(actor.program.parameters)[parameter]}'"
    if isinstance(actor, Edge):
        return "has sent all its samples" if actor.is_input else "has received all its samples"
    return "runs on without end"
