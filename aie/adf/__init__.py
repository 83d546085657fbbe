"""Runs AI Engine firmware, an ADF graph with C++ kernels, without AMD's tools.

The graph's own program is compiled and run (`host`), and describes its graphs (`design`). Each is placed and routed
(`layout`). Its kernels are compiled to LLVM's intermediate form, timed block by block (`timing`), given a clock and
checks (`instrumenting`), and run as coroutines (`machine`, and the C++ in runtime/). `session` drives them
as main() asks, and `firmware` as a closed loop does.
"""

from twin.aie.adf.running import ProjectRun, run_project

__all__ = ["ProjectRun", "run_project"]
