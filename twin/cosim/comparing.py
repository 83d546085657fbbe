"""Finds the first turn in which the firmware and the compiled engine part."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from twin.cosim.failures import Failure
from twin.cosim.rig import Rig
from twin.engines import Options, compiled
from twin.models.errors import InputError


def check_against_compiled(rig: Rig) -> None:
    record = rig.record
    if rig.scenario.controller.engine == "rtl" or rig.scenario.rtl.top:
        raise InputError(
            "rtl.match_compiled = true: the compiled engine cannot run your own controller or top level, so "
            "remove it. A core has controller.model instead."
        )
    setup = replace(rig.setup)
    model = compiled.simulate(rig.scenario.loop(setup), Options())
    # In the order of the data's flow, so that within one step the cause is named and not its effect.
    pairs: dict[str, tuple[NDArray[np.generic], NDArray[np.generic]]] = {
        "the turn that is sampled": (record.turns_of["controller"], model.turns_of["controller"]),
        **{
            f"the {probe.name}": (record.series[probe.name].values, model.series[probe.name].values)
            for probe in rig.loop.probes(rig.loop.controller)
            if not probe.reduce
        },
        "the latch time in fs": (record.applied_fs, model.applied_fs),
        "whether the spy recorded it": (record.recorded, model.recorded),
    }
    steps = min(len(record.applied_fs), len(model.applied_fs))
    first, problem = steps, ""
    for what, (found, expected) in pairs.items():
        found, expected = found[:first], expected[:first]
        differing = _differing(found, expected)
        if len(differing):
            first = int(differing[0])
            problem = (
                f"in step {first}, {what} is {found[first]}, but the compiled engine has {expected[first]}"
            )
    if not problem and len(record.applied_fs) != len(model.applied_fs):
        problem = (
            f"there are {len(record.applied_fs)} steps, but the compiled engine has {len(model.applied_fs)}"
        )
    turns = max(record.turns_of["controller"], model.turns_of["controller"], key=len)
    turn = int(turns[first]) if problem else rig.loop.turns
    # What the actuator decoded shows in the series with a value a turn, long before it shows in a sample.
    for name, series in record.series.items():
        if series.block is None:
            found, expected = series.values[:turn], model.series[name].values[:turn]
            if len(differing := _differing(found, expected)):
                turn = int(differing[0])
                problem = f"{name} is {found[turn]}, but the compiled engine has {expected[turn]}"
    if problem:
        suspects = ", ".join(module.top for module in rig.scenario.rtl.replace.values())
        raise Failure(f"{problem}. Suspect {suspects}" if suspects else problem, turn)


def _differing(found: NDArray[np.generic], expected: NDArray[np.generic]) -> NDArray[np.intp]:
    """Their rows. Two NaNs are alike."""
    return np.nonzero((found != expected) & ((found == found) | (expected == expected)))[0]
