"""Any number of states and arrays, passed to a kernel as one array of addresses.

Numba spends about a microsecond on each tuple that it is passed, which an agent that steps from Python would
pay in every turn. The generated kernel rebuilds its arguments from this table for next to nothing.
"""

import struct
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array
from numpy.typing import NDArray

from twin.models.errors import InputError


class ArgumentTable:
    def __init__(self) -> None:
        self.names: dict[str, Any] = {"view": _view, "real": _real, "np": np}
        """What the expressions refer to."""
        self._cells: list[int] = []
        self._alive: dict[int, NDArray[Any]] = {}
        self.cells = np.empty(0, np.int64)

    def add(self, value: Any, place: str) -> str:
        """Store a value, and return an expression that rebuilds it from `table`."""
        slot = len(self._cells)
        if (
            isinstance(value, np.ndarray)
            and value.ndim
            and value.flags.c_contiguous
            and value.dtype.kind in "biufc"
        ):
            self._alive[slot] = value
            self._cells += (_address(value), *value.shape)
            shape = "".join(f"table[{slot + 1 + axis}], " for axis in range(value.ndim))
            return f"view(table[{slot}], ({shape}), np.{value.dtype.type.__name__})"
        if isinstance(value, tuple):
            items = "".join(f"{self.add(item, place)}, " for item in value)
            if not hasattr(value, "_fields"):
                return f"({items})"
            name = f"{type(value).__name__}{len(self.names)}"
            self.names[name] = type(value)
            return f"{name}({items})"
        if isinstance(value, bool | np.bool_):
            self._cells.append(int(value))
            return f"table[{slot}] != 0"
        if isinstance(value, int | np.integer):
            self._cells.append((int(value) + 2**63) % 2**64 - 2**63)
            expression = f"table[{slot}]"
        elif isinstance(value, float | np.floating):
            self._cells.append(struct.unpack("q", struct.pack("d", value))[0])
            expression = f"real(table[{slot}])"
        else:
            raise InputError(
                f"The state of block '{place}' holds a {type(value).__name__}. The compiled engine takes real "
                "numbers, contiguous numeric arrays and tuples of them; the event engine takes anything."
            )
        return f"np.{type(value).__name__}({expression})" if isinstance(value, np.generic) else expression

    def add_replaceable(self, value: NDArray[Any]) -> tuple[str, int]:
        """As `add`, with the slot that `replace` takes."""
        slot = len(self._cells)
        return self.add(value, ""), slot

    def seal(self) -> None:
        self.cells = np.array(self._cells, np.int64)

    def replace(self, slot: int, value: NDArray[Any]) -> None:
        """Put an array of the same type and width, but of any length, in another's place."""
        self._alive[slot] = value
        self.cells[slot], self.cells[slot + 1] = _address(value), len(value)


def _address(array: NDArray[Any]) -> int:
    return array.ctypes.data


def _define_view(typing: Any, address: Any, shape: Any, element: Any) -> Any:
    """As `numba.carray`, which needs reference counting."""
    kind = types.Array(element.instance_type, len(shape), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        lengths = [builder.extract_value(arguments[1], axis) for axis in range(kind.ndim)]
        strides = [
            context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        ]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.inttoptr(arguments[0], array.data.type)
        return populate_array(array, data, lengths, strides, strides[-1], meminfo=None)._getvalue()

    return kind(address, shape, element), generate


def _define_real(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(types.float64))

    return types.float64(types.int64), generate


_view = intrinsic(_define_view)
_real = intrinsic(_define_real)
