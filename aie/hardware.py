"""The first-generation AI Engine array of the Versal VC1902: one set of parameters for every design."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from twin.models.errors import InputError, suggest

DataType = Literal["float32", "int8", "uint8", "int16", "uint16", "int32", "acc48", "acc80"]


class _Widths(dict[DataType, int]):
    def __missing__(self, name: str) -> int:
        raise InputError(f"The AI Engine has no type '{name}'. {suggest(str(name), self)}")


BITS = _Widths(
    {"float32": 32, "int8": 8, "uint8": 8, "int16": 16, "uint16": 16, "int32": 32, "acc48": 48, "acc80": 80}
)
INTEGER_MACS_PER_CYCLE = {(8, 8): 128, (8, 16): 64, (16, 16): 32, (8, 32): 16, (16, 32): 16, (32, 32): 8}
"""By the operands' widths (thesis, table 2.1). Its complex rows are these, at 2 or 4 real products each."""
FLOAT_LANES = 8
WORD_BITS = 32
WIDE_WORD_BITS = 128
VECTOR_BITS = 256
CASCADE_BITS = 384

_SCHEDULE = "published: AMD's scheduling model for the AI Engine (llvm-aie)"
_MANUAL = "published: AMD AM009 and UG1079"


def _value(default: int, origin: str) -> Any:
    return field(default=default, metadata={"origin": origin})


@dataclass(frozen=True)
class Hardware:
    """Times are AI Engine cycles. A latency runs from an issue to the first issue that depends on it."""

    columns: int = _value(50, _MANUAL)
    rows: int = _value(8, _MANUAL)
    memory_bytes: int = _value(32768, _MANUAL)
    stack_bytes: int = _value(1024, "assumed")
    locks: int = _value(16, _MANUAL)
    stream_ports: int = _value(2, _MANUAL)
    dma_channels: int = _value(2, _MANUAL)
    links_north: int = _value(6, _MANUAL)
    links_elsewhere: int = _value(4, _MANUAL)
    plio_columns: int = _value(39, _MANUAL)
    plio_inputs_per_column: int = _value(8, _MANUAL)
    plio_outputs_per_column: int = _value(6, _MANUAL)
    packet_branches: int = _value(32, _MANUAL)
    float_accumulators: int = _value(4, "derived: the result registers in the thesis's listings")

    float_cycles: int = _value(6, _SCHEDULE)
    float_chain_cycles: int = _value(2, _MANUAL)
    integer_cycles: int = _value(6, _SCHEDULE)
    integer_chain_cycles: int = _value(1, _SCHEDULE)
    load_cycles: int = _value(8, _SCHEDULE)
    narrow_store_cycles: int = _value(7, _SCHEDULE)
    shift_round_cycles: int = _value(3, _SCHEDULE)
    move_cycles: int = _value(1, _SCHEDULE)
    compare_cycles: int = _value(2, _SCHEDULE)
    convert_cycles: int = _value(2, _SCHEDULE)
    inverse_cycles: int = _value(4, _SCHEDULE)
    pointer_cycles: int = _value(2, _SCHEDULE)
    address_cycles: int = _value(3, _SCHEDULE + ": a shift and a pointer add")
    branch_cycles: int = _value(6, "published: Sapkas's instruction profile")

    division_cycles: int = _value(100, "assumed: a division or a rounding in software")
    library_cycles: int = _value(500, "assumed: a function such as expf, in software")

    port_cycles: int = _value(2, "fitted to mb12; AM009 agrees")
    port_words: int = _value(4, _MANUAL)
    plio_beats: int = _value(12, _MANUAL + " for inputs; assumed for outputs")
    switch_fifo_words: int = _value(40, _MANUAL + ": deeper FIFOs go through memory")
    dma_fifo_words: int = _value(8192, _MANUAL)
    cascade_entries: int = _value(4, _MANUAL)
    cascade_cycles: int = _value(2, "assumed: one for the FIFO at each end")

    startup_cycles: int = _value(52, "fitted to mb05")
    lock_cycles: int = _value(5, "fitted to mb07")
    dma_cycles: int = _value(5, "fitted to mb04")
    ddr_cycles: int = _value(324, "fitted to mb01")
    call_cycles: int = _value(24, "fitted to ov01")
    loop_setup_cycles: int = _value(18, "fitted to ov02, fc01 and fc04")
    store_to_load_cycles: int = _value(2, "fitted to kf04, which 1 to 4 fit equally")
    plio_cycles: int = _value(4, "fitted to gru08 and gru20, at its lower bound of one fabric cycle")
    packet_gap_cycles: int = _value(9, "fitted to gru08 and gru20")

    @property
    def switch_cycles(self) -> int:
        return 2 * self.port_cycles

    @property
    def return_cycles(self) -> int:
        """Of the return from a kernel, and again of the jump back in main()."""
        return min(self.branch_cycles, self.call_cycles // 2)

    @property
    def entry_cycles(self) -> int:
        """The rest of a call's cycles, which come before the kernel's body."""
        return self.call_cycles - 2 * self.return_cycles

    def parameter_cycles(self, synchronous: bool) -> int:
        """To take a run-time parameter. An asynchronous one has a selector to lock, read and free first."""
        return self.lock_cycles if synchronous else 3 * self.lock_cycles + self.load_cycles

    def main_loop_cycles(self, parameters: int) -> int:
        """After each iteration, main() frees the parameters and jumps back."""
        return self.return_cycles + parameters * self.lock_cycles

    @property
    def reachable_bytes(self) -> int:
        """A core addresses its own memory module and three neighbours'."""
        return 4 * self.memory_bytes

    def of_fabric(self) -> "Hardware":
        """Assumed latencies of logic, in fabric cycles: DSP58 floats, block RAM, and wires for moves."""
        return replace(self, float_cycles=3, load_cycles=2, convert_cycles=1, move_cycles=0, address_cycles=0)


VC1902 = Hardware()
