"""The code that is added to every kernel, in LLVM's intermediate form: the check of an access, and the clock.

A block's estimated cycles are multiplied by the kernel's stretch, in 256ths, and the remainder is carried on.
"""

# The offsets are those of `Actor` in runtime/array.hpp.
HELPERS = """
declare ptr @twin_core() nounwind
declare {ptr, i64} @twin_bounds(ptr, ptr) nounwind willreturn memory(none)
declare void @twin_bad_access(i64, ptr, i64, ptr, i64) cold noreturn nounwind
declare void @twin_unreachable(i64) cold noreturn nounwind
declare void @twin_pause(ptr, i64) cold nounwind
declare void @twin_lap(ptr, i64) nounwind

define private void @twin.check(i64 %site, ptr %p, i64 %bytes, i64 %inside, i64 %mask,
    ptr %start, i64 %length) alwaysinline {
  %address = ptrtoint ptr %p to i64
  %first = ptrtoint ptr %start to i64
  %offset = sub i64 %address, %first
  %starts = icmp ule i64 %offset, %length
  %left = sub i64 %length, %offset
  %ends = icmp ule i64 %inside, %left
  %low = and i64 %address, %mask
  %aligned = icmp eq i64 %low, 0
  %within = and i1 %starts, %ends
  %good = and i1 %within, %aligned
  br i1 %good, label %done, label %bad
bad:
  call void @twin_bad_access(i64 %site, ptr %p, i64 %bytes, ptr %start, i64 %length)
  unreachable
done:
  ret void
}

define private void @twin.jump(ptr %core, ptr %counts, i64 %jump, i64 %estimate, i64 %stretch) alwaysinline {
  %field = getelementptr i8, ptr %core, i64 56
  %fraction = load i64, ptr %field
  %stretched = mul i64 %estimate, %stretch
  %due = add i64 %stretched, %fraction
  %left = and i64 %due, 255
  store i64 %left, ptr %field
  %cycles = lshr i64 %due, 8
  %clock = load i64, ptr %core
  %later = add i64 %clock, %cycles
  store i64 %later, ptr %core
  %counter = getelementptr i64, ptr %counts, i64 %jump
  %count = load i64, ptr %counter
  %more = add i64 %count, 1
  store i64 %more, ptr %counter
  ret void
}

define private void @twin.watch(ptr %core, i64 %site) alwaysinline {
  %clock = load i64, ptr %core
  %field = getelementptr i8, ptr %core, i64 8
  %deadline = load i64, ptr %field
  %late = icmp sgt i64 %clock, %deadline
  br i1 %late, label %pause, label %done
pause:
  call void @twin_pause(ptr %core, i64 %site)
  br label %done
done:
  ret void
}
"""
ENTRY = (
    "%twin.core = call ptr @twin_core()",
    "%twin.offset = getelementptr i8, ptr %twin.core, i64 16",
    "%twin.modes = getelementptr i8, ptr %twin.core, i64 24",
    "%twin.statics.field = getelementptr i8, ptr %twin.core, i64 32",
    "%twin.statics = load ptr, ptr %twin.statics.field",
    "%twin.counts.field = getelementptr i8, ptr %twin.core, i64 40",
    "%twin.counts = load ptr, ptr %twin.counts.field",
    "%twin.stretch.field = getelementptr i8, ptr %twin.core, i64 48",
    "%twin.stretch = load i64, ptr %twin.stretch.field",
)
"""The first instructions of each function, which find its tile's own state."""


def jump_call(number: int | str, cycles: int | str) -> str:
    return f"call void @twin.jump(ptr %twin.core, ptr %twin.counts, i64 {number}, i64 {cycles}, i64 %twin.stretch)"
