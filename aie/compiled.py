"""The engine, compiled. Importing this module imports numba."""

from numba.extending import register_jitable

from twin.aie import engine, operations
from twin.models.jit import kernel

for _helper in (
    *(operations.execute, operations.bounded, operations.wrapped, operations.shift_round_saturate),
    *(engine.advance, engine.transfer, engine.room_from, engine.send, engine.cross_edge),
    *(engine.take_parameter, engine.grant, engine.wake, engine.note),
):
    register_jitable(_nrt=False, forceinline=True, error_model="numpy")(_helper)

run = kernel(engine.run)
