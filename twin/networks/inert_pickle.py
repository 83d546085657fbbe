"""Reads the numbers out of a pickle without unpickling it: nothing that it names is imported or called."""

import io
import pickletools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Value = Any
"""Whatever a pickle holds. Its readers catch the errors of one that has another form than they expect."""
Reals = NDArray[np.float64 | np.float32]
_LITERALS: dict[str, object] = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list}
_MOST_OPCODES = 200_000
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(eq=False)
class PickledCall:
    """What the pickle would have built."""

    name: str
    arguments: Value = ()
    state: Value = None
    items: dict[str, Value] = field(default_factory=dict)


def parse(content: bytes | io.BytesIO) -> Value:
    """Plain values and containers as they are, and a `PickledCall` for everything else. Raises ValueError.

    Of a stream it reads one pickle.
    """
    stack: list[Value] = []
    marks: list[int] = []
    memo: dict[int, Value] = {}

    def since(start: int) -> list[Value]:
        taken, stack[start:] = stack[start:], []
        return taken

    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
            if count > _MOST_OPCODES:
                raise ValueError(f"a pickle has more than {_MOST_OPCODES:,} opcodes")
            match name := opcode.name:
                case "PROTO" | "FRAME" | "STOP":
                    pass
                case "MARK":
                    marks.append(len(stack))
                case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                    memo[len(memo) if argument is None else argument] = stack[-1]
                case "BINGET" | "LONG_BINGET":
                    stack.append(memo[argument or 0])
                case "TUPLE" | "FROZENSET" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                    stack.append(tuple(since(-_TUPLES[name] if name in _TUPLES else marks.pop())))
                case "APPEND" | "APPENDS" | "ADDITEMS":
                    added = since(-1 if name == "APPEND" else marks.pop())
                    if isinstance(stack[-1], list):
                        stack[-1] += added
                case "SETITEM" | "SETITEMS":
                    pairs = since(-2 if name == "SETITEM" else marks.pop())
                    target = stack[-1].items if isinstance(stack[-1], PickledCall) else stack[-1]
                    target.update(
                        pair
                        for pair in zip(pairs[::2], pairs[1::2], strict=True)
                        if isinstance(pair[0], str | int)
                    )
                case "GLOBAL" | "STACK_GLOBAL":
                    stack.append(PickledCall(".".join(str(argument).split() if argument else since(-2))))
                case "REDUCE" | "NEWOBJ":
                    function, arguments = since(-2)
                    stack.append(PickledCall(function.name, arguments))
                case "BUILD":
                    state = stack.pop()
                    stack[-1].state = state
                case "BINPERSID":
                    stack.append(PickledCall("persistent", stack.pop()))
                case "POP":
                    stack.pop()
                case _ if name in _LITERALS or name in _EMPTY:
                    stack.append(_LITERALS[name] if name in _LITERALS else _EMPTY[name]())
                case _ if argument is not None and not opcode.stack_before and "EXT" not in name:
                    stack.append(argument)
                case _:
                    raise ValueError(f"the opcode {name} is not plain data")
        return stack[-1]
    except (IndexError, KeyError, AttributeError, TypeError) as error:
        raise ValueError(f"it is malformed: {error!r}") from None


def array(call: PickledCall) -> Reals:
    """A NumPy array of numbers, in either of the ways that NumPy pickles one."""
    if call.name.endswith("_frombuffer"):
        content, dtype, shape = call.arguments[:3]
        in_columns = call.arguments[3] == "F"
    else:
        _, shape, dtype, in_columns, content = call.state
    if (code := dtype.arguments[0]) not in ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"):
        raise ValueError(f"an array has the type {code}, which is no number")
    values = np.frombuffer(bytes(memoryview(content)), f"<{code}")
    return values.reshape(shape, order="F" if in_columns else "C")
