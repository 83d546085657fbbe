"""Call a kernel by its address.

Numba compiles a callee anew inside each of its callers. For the solver that takes about a second each time.
"""

from typing import Any

import numba
from numba import types
from numba.extending import intrinsic


def address_of(kernel: Any, argument: Any) -> int:
    """Where this process holds the kernel's machine code for an argument of this type."""
    signature = (numba.typeof(argument),)
    kernel.compile(signature)
    result = kernel.overloads[signature]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _call(typing: Any, address: Any, argument: Any) -> Any:
    """`call(address, argument)`: run the kernel that `address_of` found."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = context.call_conv.get_function_type(types.none, [argument]).as_pointer()
        kernel = builder.inttoptr(values[0], pointer)
        context.call_conv.call_function(builder, kernel, types.none, [argument], values[1:])

    return types.none(types.int64, argument), generate


call = intrinsic(_call)
