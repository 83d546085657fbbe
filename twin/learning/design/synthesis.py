"""From a scenario to its filter: the model gives candidates, and runs of the whole loop choose one.

A ladder holds one plane's candidates, from the gentlest weighting to the boldest. A rung takes one from each ladder.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from twin.controllers.linear import MOST_STATES
from twin.formatting import flatten
from twin.learning.design.designer import Designer, Request, Tables, TooSlow, designer_of, with_steps
from twin.learning.design.filters import Filter
from twin.learning.design.h2 import Frequencies, Weighting, improved, optimised, stabilised
from twin.learning.design.margins import Margins, margins_of, reach_of
from twin.learning.design.own_hdl import has_own_latency, with_latency_of
from twin.learning.design.plant import Plant
from twin.learning.ranges import Point, at_point, checked, points_of, scattered
from twin.models.errors import InputError
from twin.models.hdl import RtlSettings
from twin.models.part import Setup
from twin.results.criteria import criteria_of
from twin.results.population import run_all
from twin.scenario import RingScenario
from twin.scenario.loading import validated

MOST_TAPS = 512
_LEAST_TAPS = 4
_PRICE_OF_NOISE = 0.2
"""A score sums over the kick, and hardly sees the noise that stays. So 5 % more of that counts as 1 % of score."""
_ABOVE_THE_LEAST_PEAK = 1.4
"""A peak sensitivity within this factor of the ladder's least is always allowed."""
_FAR_OUT_OF_REACH = 10.0
"""No filter is sought once the least possible action is so many times the limit."""
_FIRST_TRIAL_EPISODE = -1000
"""Apart from the episodes of trainings, their judges and verdicts."""

Progress = Callable[[str], object]


@dataclass(frozen=True)
class Candidate:
    """A filter for one plane that holds all plants, with the worst of its figures over them."""

    filter: Filter
    margins: Margins
    action_rms: float
    watched_rms: float


@dataclass(frozen=True)
class Synthesis:
    request: Request
    """With nothing left open."""
    designer: Designer
    blank: RingScenario
    """With zeros in the filters."""
    plants: Mapping[str, Sequence[tuple[Point, Plant]]]
    """By plane. The first is the working point's."""
    chosen: Mapping[str, Candidate]
    """By plane. One that no filter holds is missing."""
    runners_up: Sequence[Mapping[str, Candidate]] = ()
    """Other choices, the best score first."""

    @property
    def holds(self) -> bool:
        return len(self.chosen) == len(self.plants)

    @property
    def tables(self) -> Tables:
        filters = {plane: each.filter for plane, each in self.chosen.items()}
        return self.designer.tables(self.blank, filters, self.request)

    @cached_property
    def scenario(self) -> RingScenario:
        """With the filters in its loop. It exists only if the synthesis `holds`."""
        return with_tables(self.blank, self.tables)


def synthesise(
    scenario: RingScenario, request: Request, elapsed_s: float = 0.0, progress: Progress = lambda news: None
) -> Synthesis:
    designer = designer_of(scenario)
    complete = _completed(request, scenario, designer)
    try:
        blank, plants = _modelled(scenario, complete, designer, elapsed_s, progress)
    except TooSlow:
        if request.taps or request.states or complete.form != "fir" or (complete.taps or 0) <= _LEAST_TAPS:
            raise
        return _with_fewer_taps(scenario, request, complete, elapsed_s, progress)
    ladders = {}
    for plane, of_plane in plants.items():
        ladder = _ladder(*_fitted_and_all(blank, of_plane, complete, designer), complete, designer, progress)
        if found := _within_limits(list(ladder), complete, designer):
            ladders[plane] = found
    result = Synthesis(complete, designer, blank, plants, {plane: each[0] for plane, each in ladders.items()})
    return _chosen_by_runs(result, ladders, elapsed_s, progress) if result.holds else result


def _fitted_and_all(
    blank: RingScenario, plants: Sequence[tuple[Point, Plant]], request: Request, designer: Designer
) -> tuple[list[Plant], list[Plant]]:
    """The filter is fitted to every other point of a range, so the rest can show whether it holds in between."""
    ranges = {key: ends for key, ends in (request.over or {}).items() if key in plants[0][0]}
    fitted = points_of(blank, ranges, designer.points)
    return [plant for point, plant in plants if point in fitted], [plant for _, plant in plants]


def too_late_s(failed: Synthesis) -> float | None:
    """About how much less delay would let a filter of this size hold the loop. None if no delay at all would not."""
    planes = [plane for plane in failed.plants if plane not in failed.chosen]
    pairs = [
        _fitted_and_all(failed.blank, failed.plants[each], failed.request, failed.designer) for each in planes
    ]

    def holds(steps: int) -> bool:
        earlier = ([[plant.sooner(steps) for plant in plants] for plants in pair] for pair in pairs)
        return all(
            any(_ladder(fitted, every, failed.request, failed.designer, lambda news: None, stride=5))
            for fitted, every in earlier
        )

    too_few, enough = 0, min(plant.idle_steps for _, every in pairs for plant in every)
    if not (enough and holds(enough)):
        return None
    while enough - too_few > max(enough / 10, 1):
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if holds(middle) else (middle, enough)
    return enough * pairs[0][1][0].step_s


def _with_fewer_taps(
    scenario: RingScenario, request: Request, complete: Request, elapsed_s: float, progress: Progress
) -> Synthesis:
    taps = complete.taps or 0
    while True:
        taps //= 2
        try:
            return synthesise(scenario, replace(request, taps=taps), elapsed_s, progress)
        except TooSlow:
            if taps < 2 * _LEAST_TAPS:
                raise


def _completed(request: Request, scenario: RingScenario, designer: Designer) -> Request:
    for name, value, lowest, highest in [
        ("taps", request.taps, 3, MOST_TAPS),
        ("states", request.states, 2, MOST_STATES),
        ("limit", request.limit, 1e-3, 1),
        ("most_action_rms", request.most_action_rms, 1e-6, 1),
    ]:
        kind = int if isinstance(lowest, int) else int | float
        if value is not None and not (isinstance(value, kind) and lowest <= value <= highest):
            what = "a whole number" if kind is int else "a share of full scale"
            raise InputError(f"{name} = {value!r}: give {what} from {lowest} to {highest}.")
    if request.taps and request.states:
        raise InputError(
            "taps asks for a FIR filter, and states for a `linear` controller. Give one of them."
        )
    ranges = checked(scenario, {**scattered(scenario), **(request.over or {})})
    form = "linear" if request.states else "fir" if request.taps else request.form
    request = designer.completed(replace(request, over=ranges or None, form=form), scenario)
    request = request if request.adapts else replace(request, over=ranges)
    limit, form = request.limit or 1.0, request.form or "fir"
    states = request.states or designer.states
    return replace(
        request,
        form=form,
        taps=request.taps or (designer.taps if form == "fir" else max(designer.taps, 2 * states)),
        states=states if form == "linear" else None,
        limit=limit,
        most_action_rms=request.most_action_rms or limit / 3,
    )


def _modelled(
    scenario: RingScenario, request: Request, designer: Designer, elapsed_s: float, progress: Progress
) -> tuple[RingScenario, dict[str, list[tuple[Point, Plant]]]]:
    zeros = Filter.of_taps(np.zeros((request.taps or 0, designer.values_seen(scenario))))
    shape = zeros.reduced(request.states) if request.states else zeros
    planes = designer.planes(scenario)
    tables = {} if request.carrier else designer.tables(scenario, dict.fromkeys(planes, shape), request)
    blank = with_tables(scenario, tables | {"rtl": RtlSettings()})
    if request.adapts and not request.carrier:
        blank = with_tables(blank, designer.adapted(blank))
        if has_own_latency(scenario):
            progress("timing your HDL")
            own = scenario if scenario.controller.engine == "rtl" else with_tables(scenario, tables)
            blank = with_tables(blank, with_latency_of(own, blank, request.over or {}))
    plants: dict[str, list[tuple[Point, Plant]]] = {plane: [] for plane in planes}
    for plane in planes:
        ranges = {key: ends for key, ends in (request.over or {}).items() if designer.concerns(key, plane)}
        for point in points_of(blank, ranges, 2 * designer.points - 1):
            progress("modelling")
            plants[plane] += [
                (point, each) for each in designer.plants(at_point(blank, point), plane, elapsed_s)
            ]
    return blank, plants


def with_tables(scenario: RingScenario, tables: Tables) -> RingScenario:
    written, before = scenario.model_copy(update=tables).written(), scenario.written()
    old = flatten(before.values)
    changed = [key for key, value in flatten(written.values).items() if value != old.get(key)]
    origins = written.origins | dict.fromkeys(changed, "derived: twin design")
    return validated(replace(written, origins=origins)).ring("A design")


def _ladder(
    fitted: Sequence[Plant],
    everywhere: Sequence[Plant],
    request: Request,
    designer: Designer,
    progress: Progress,
    stride: int = 1,
) -> Iterator[Candidate]:
    """The best filter for each weighting, if it also holds the plants that it was not fitted to."""
    reaches = [reach_of(plant, request.limit or 1) for plant in everywhere]
    if not all(np.abs(plant.mode.to_samples).any() for plant in everywhere) or any(
        reach and reach.least_action_rms > _FAR_OUT_OF_REACH * (request.limit or 1) for reach in reaches
    ):
        return
    weightings = designer.weightings(fitted)[::stride]
    fir, holds = stabilised(
        Filter.of_taps(np.zeros((request.taps or 0, len(fitted[0].c)))), fitted, weightings[0]
    )
    if not holds:
        return
    fir, on = optimised(fir, fitted, weightings[0])
    checking = Frequencies(everywhere, fir)
    for weighting in weightings:
        progress("designing")
        fir = found = improved(fir, on, weighting)
        if request.states:
            found, holds = _in_state_space(fir, request.states, fitted, weighting)
        if request.states or not checking.is_stable(checking.loop_gain(found.free)):
            checking = Frequencies.around(everywhere, found)
        if holds and checking.is_stable(loop_gains := checking.loop_gain(found.free)):
            margins = margins_of(loop_gains, checking.angles, fitted[0].step_s)
            yield Candidate(found, margins, *(float(each.max()) for each in checking.rms(found.free)))


def _in_state_space(
    fir: Filter, states: int, plants: Sequence[Plant], weighting: Weighting
) -> tuple[Filter, bool]:
    """The FIR filter's truncation gives the poles, and the rest is designed anew."""
    reduced, holds = stabilised(fir.reduced(states), plants, weighting)
    return optimised(reduced, plants, weighting)[0] if holds else reduced, holds


def _within_limits(ladder: list[Candidate], request: Request, designer: Designer) -> list[Candidate]:
    """If none keeps the action's limit, the one that comes nearest."""
    quietest = sorted(ladder, key=lambda each: each.action_rms)[:1]
    ladder = [each for each in ladder if each.action_rms <= (request.most_action_rms or 1)] or quietest
    # A long delay or a wide range raises the peak of every filter, and must not leave only the feeblest.
    least = min((each.margins.peak_sensitivity for each in ladder), default=0)
    most = max(designer.most_sensitivity, _ABOVE_THE_LEAST_PEAK * least)
    return [each for each in ladder if each.margins.peak_sensitivity <= most]


def _chosen_by_runs(
    start: Synthesis, ladders: Mapping[str, list[Candidate]], elapsed_s: float, progress: Progress
) -> Synthesis:
    """Saturation is beyond the model, so the verdict's own score decides, at the ends of the ranges too."""
    rungs = [
        replace(
            start, chosen={plane: ladder[min(rung, len(ladder) - 1)] for plane, ladder in ladders.items()}
        )
        for rung in range(max(map(len, ladders.values())))
    ]
    if len(rungs) == 1:
        return start
    designer, criteria = start.designer, criteria_of(start.blank)
    steps = designer.trial_steps(start.blank)
    points = points_of(start.blank, start.request.over or {}, 2)
    loops = [
        with_steps(at_point(start.blank, each), steps)
        for each in (points if designer.tries_the_ends else points[:1])
    ]
    episodes = range(_FIRST_TRIAL_EPISODE, _FIRST_TRIAL_EPISODE - designer.trial_episodes, -1)
    scores, noises = [], []
    for rung in rungs:
        progress("trying")
        carrier = start.request.carrier
        policy = carrier(rung.chosen[""].filter) if carrier else None
        update = {} if carrier else {"controller": rung.tables["controller"]}
        runs = run_all(
            Setup(loop.model_copy(update=update), each, elapsed_s, policy)
            for loop in loops
            for each in episodes
        )
        scores.append(np.nan_to_num(fmean(map(criteria.score, runs)), nan=1.0))
        noises.append(math.prod(each.watched_rms for each in rung.chosen.values()) ** (1 / len(rung.chosen)))
    best = int(np.argmin(scores * np.power(noises, _PRICE_OF_NOISE)))
    others = [rungs[index].chosen for index in np.argsort(scores, kind="stable") if index != best]
    return replace(rungs[best], runners_up=others)
