"""Advance the bunch: leapfrog kicks and drifts as semi-Lagrangian shifts, in place, with damping every few steps."""

import math
from typing import Any

import numpy as np

from twin.models.jit import inlined, kernel
from twin.models.lanes import load, splat, store
from twin.models.vlasov.state import (
    BAND_POWER_W,
    BORDER,
    CURRENT_A,
    DAMPING_POINTS,
    DRIFT_POINTS,
    FAULT,
    HEALTHY,
    IN_PHASE_V,
    LARGEST_KICK_CELLS,
    LEAK,
    LENGTH,
    MARGIN,
    OUTGROWN,
    POSITION,
    POWER_W,
    QUADRATURE_V,
    ROUGHNESS,
    SHIFT_POINTS,
    SPREAD,
    STEPS,
    TAIL,
    TURNS,
    UNRESOLVED,
    Bunch,
    Singles,
    staggered_spread,
)
from twin.models.vlasov.stencil import LANES, dot, neighbours, scalars, slide, total, vectors

# Charge that leaves the window in one damping time. Losing 0.2 % shrinks the bunch by about 0.5 %.
_LEAK_THAT_WIDENS = 2e-3
_LEAK_THAT_FAILS = 1e-2
# Rounding alone moves this much charge in a step. Over a long damping time that hides a leak, so the
# window's half-width in rms energy spreads counts as well.
_ROUNDING_LEAK = 2e-8
_SIGMAS_THAT_WIDEN = 3.9
_SIGMAS_THAT_FAIL = 3.6
_TAIL_THAT_NARROWS = 3e-5
_ROUGHNESS_THAT_FAILS = 4e-6
# Keeps empty corners out of the subnormal numbers, which are slow.
_FLOOR = 1e-18
_BLOCK = 8


@inlined
def turn(bunch: Bunch, amplitude_v: float, phase_rad: float) -> None:
    """One turn, with the modulating station's voltage and phase this far from their set points.

    A step kicks with the mean voltage of its turns, and the power that it yields belongs to the middle of the
    next step's turns, so stepping coarsely adds no delay to a feedback loop.
    """
    if phase_rad == 0.0:
        bunch.values[IN_PHASE_V] += amplitude_v
    else:
        bunch.values[IN_PHASE_V] += (bunch.station_v + amplitude_v) * math.cos(phase_rad) - bunch.station_v
        bunch.values[QUADRATURE_V] += (bunch.station_v + amplitude_v) * math.sin(phase_rad)
    bunch.counters[TURNS] += 1
    if bunch.counters[TURNS] == bunch.turns_per_step:
        _step(bunch)


@kernel
def _step(bunch: Bunch) -> None:
    values, counters = bunch.values, bunch.counters
    in_phase, quadrature = values[IN_PHASE_V] / counters[TURNS], values[QUADRATURE_V] / counters[TURNS]
    values[IN_PHASE_V] = values[QUADRATURE_V] = counters[TURNS] = 0
    crossing_v = in_phase * bunch.station_cos - quadrature * bunch.station_sin
    crest_v = in_phase * bunch.station_sin + quadrature * bunch.station_cos
    for _ in range(bunch.steps_per_turn):
        if counters[FAULT] != HEALTHY:
            return
        _weigh_kicks(bunch, crossing_v, crest_v)
        _kick(bunch)
        _drift(bunch)
        counters[STEPS] += 1
        values[CURRENT_A] *= bunch.survival
        roughness = settle_fields(bunch)
        if counters[STEPS] % bunch.steps_per_damping == 0:
            _review(bunch, _damp(bunch), roughness)
            measure(bunch)


@inlined
def _row_start(bunch: Bunch, row: int) -> int:
    return (BORDER + row) * bunch.pitch + BORDER


@inlined
def _window(bunch: Bunch) -> tuple[int, int]:
    return bunch.counters[MARGIN], bunch.cells - bunch.counters[MARGIN]


@inlined
def _weigh_kicks(bunch: Bunch, crossing_v: float, crest_v: float) -> None:
    """Leave each row's whole-cell shift in `kick_offsets` and its Lagrange weights in `scratch`."""
    first, last = _window(bunch)
    cells, scratch, rf = bunch.cells, bunch.scratch, bunch.rf_force
    shifts = SHIFT_POINTS * cells
    for row in range(first, last, LANES):
        gain = load(bunch.force, row, LANES) + load(rf, cells + row, LANES) * splat(crossing_v, LANES)
        gain += load(rf, 2 * cells + row, LANES) * splat(crest_v, LANES)
        store(scratch, shifts + row, gain * splat(-bunch.angle / bunch.cell, LANES))
    offsets = bunch.kick_offsets
    too_far = False
    for row in range(np.uint64(first), np.uint64(last)):
        shift = scratch[np.uint64(shifts) + row]
        too_far |= not abs(shift) < np.float32(LARGEST_KICK_CELLS)
        whole = np.floor(shift)
        offsets[row] = np.int32(whole)
        scratch[np.uint64(shifts) + row] = shift - whole
    if too_far:
        bunch.counters[FAULT] = OUTGROWN
        offsets[:] = 0
    for row in range(first, last, LANES):
        fraction = load(scratch, shifts + row, LANES)
        product = splat(1.0, LANES)
        for tap in range(SHIFT_POINTS):
            store(scratch, tap * cells + row, product * splat(bunch.lagrange_scale[tap], LANES))
            product *= fraction - splat(tap + 1 - SHIFT_POINTS // 2, LANES)
        product = splat(1.0, LANES)
        for tap in range(SHIFT_POINTS - 1, -1, -1):
            store(scratch, tap * cells + row, product * load(scratch, tap * cells + row, LANES))
            product *= fraction - splat(tap + 1 - SHIFT_POINTS // 2, LANES)


@inlined
def _kick(bunch: Bunch) -> None:
    first, last = _window(bunch)
    density, zero = bunch.density, splat(0.0, LANES)
    for row in range(first, last):
        weights = scalars(bunch.scratch, row, bunch.cells, SHIFT_POINTS)
        start = _row_start(bunch, row)
        reach = bunch.kick_offsets[np.uint64(row)] + 1 - SHIFT_POINTS // 2
        # Each result is stored one vector late, when its neighbour has read the old values.
        waiting = dot(weights, neighbours(density, start + first + reach, 1, SHIFT_POINTS), zero)
        for index in range(start + first + LANES, start + last, LANES):
            shifted = dot(weights, neighbours(density, index + reach, 1, SHIFT_POINTS), zero)
            store(density, index - LANES, waiting)
            waiting = shifted
        store(density, start + last - LANES, waiting)


@inlined
def _drift(bunch: Bunch) -> None:
    """Shift the columns, and sum the rows into the profile on the way."""
    first, last = _window(bunch)
    density, sums, floor = bunch.density, bunch.scratch, splat(_FLOOR, LANES)
    for row in range(first, last):
        store(sums, row * LANES, splat(0.0, LANES))
    for column in range(first, last, LANES):
        weights = vectors(bunch.drift_weights, column * DRIFT_POINTS, LANES, DRIFT_POINTS)
        offset = bunch.drift_offsets[column // LANES]
        # Walking towards the source of the charge reads every row before it is overwritten.
        row, direction = (first, 1) if offset >= 0 else (last - 1, -1)
        stride = _row_start(bunch, direction) - _row_start(bunch, 0)
        index = _row_start(bunch, row) + column
        ahead = (abs(offset) + DRIFT_POINTS // 2) * stride
        window = vectors(density, index + ahead - DRIFT_POINTS * stride, stride, DRIFT_POINTS)
        for _ in range(first, last):
            window = slide(window, load(density, index + ahead, LANES))
            shifted = dot(weights, window, floor)
            store(density, index, shifted)
            store(sums, row * LANES, load(sums, row * LANES, LANES) + shifted)
            index += stride
            row += direction
    for row in range(first, last):
        bunch.profile[np.uint64(row)] = total(load(sums, row * LANES, LANES))


@kernel
def settle_fields(bunch: Bunch) -> float:
    """Turn the rows' sums into the true profile, its force and its radiation; return `_radiate`'s roughness.

    The force is taken where the charge would be after a free fall of angle^2/12 (Takahashi and Imada, J. Phys.
    Soc. Jpn. 53, 3765 (1984)). That makes leapfrog accurate to fourth order, for one more product with the wake.
    """
    first, last = _window(bunch)
    profile, flux, wake = bunch.profile, bunch.flux, bunch.wake_force
    fall = splat(-(bunch.angle**2) / 12, LANES)
    for row in range(first, last, LANES):
        loss = _wake(bunch, row)
        displacement = fall * (load(bunch.rf_force, row, LANES) - loss)
        store(wake, BORDER + row, loss)
        store(bunch.force, row, displacement)
        store(flux, BORDER + row, displacement * load(profile, row, LANES))
    for row in range(first, last, LANES):
        store(profile, row, load(profile, row, LANES) - _slope(flux, BORDER + row, bunch.cell))
    for row in range(first, last, LANES):
        correction = load(bunch.force, row, LANES) * (
            splat(1.0, LANES) - _slope(wake, BORDER + row, bunch.cell)
        )
        store(bunch.force, row, load(bunch.rf_force, row, LANES) - _wake(bunch, row) + correction)
    return _radiate(bunch)


@inlined
def _wake(bunch: Bunch, row: int) -> Any:
    first, last = _window(bunch)
    wake = zero = splat(0.0, LANES)
    for source in range(first, last, _BLOCK):
        nearby = neighbours(bunch.wake, bunch.cells + row - source - _BLOCK + 1, 1, _BLOCK)
        wake += dot(scalars(bunch.profile, source + _BLOCK - 1, -1, _BLOCK), nearby, zero)
    return wake * splat(bunch.values[CURRENT_A], LANES)


@inlined
def _slope(line: Singles, index: int, cell: float) -> Any:
    near = load(line, index + 1, LANES) - load(line, index - 1, LANES)
    far = load(line, index + 2, LANES) - load(line, index - 2, LANES)
    return (near * splat(8.0, LANES) - far) * splat(1 / (12 * cell), LANES)


@inlined
def _radiate(bunch: Bunch) -> float:
    """Set the emitted powers from the profile, and return the share of its spectrum that the grid barely resolves."""
    first, last = _window(bunch)
    steps, spectra, cells = bunch.differences, bunch.spectra, bunch.cells
    # The profile itself would bury its faint short waves, which radiate most, in the rounding of its long ones.
    for row in range(first, last, LANES):
        store(steps, row, load(bunch.profile, row + 1, LANES) - load(bunch.profile, row, LANES))
    zero = splat(0.0, LANES)
    broadband, band, roughness = zero, zero, zero
    for distance in range(0, last - first, LANES):
        overlap = zero
        for row in range(first, last - distance, _BLOCK):
            overlap += dot(scalars(steps, row, 1, _BLOCK), neighbours(steps, row + distance, 1, _BLOCK), zero)
        broadband += overlap * load(spectra, distance, LANES)
        band += overlap * load(spectra, cells + distance, LANES)
        roughness += overlap * load(spectra, 2 * cells + distance, LANES)
    squared = bunch.values[CURRENT_A] ** 2
    bunch.values[POWER_W] = squared * total(broadband)
    bunch.values[BAND_POWER_W] = squared * total(band)
    return float(total(roughness))


@inlined
def _damp(bunch: Bunch) -> float:
    """Damp, diffuse and restore the charge to one. Return the charge that had left the window."""
    first, last = _window(bunch)
    density, table, zero = bunch.density, bunch.damping_weights, splat(0.0, LANES)
    charges = zero
    for row in range(first, last, LANES):
        charges += load(bunch.profile, row, LANES)
    charge = total(charges)
    restore = splat(1 / charge, LANES)
    for row in range(first, last):
        start = _row_start(bunch, row)
        waiting = zero
        for column in range(first, last, LANES):
            weights = vectors(table, column * DAMPING_POINTS, LANES, DAMPING_POINTS)
            damped = dot(
                weights, neighbours(density, start + column - DAMPING_POINTS // 2, 1, DAMPING_POINTS), zero
            )
            store(density, start + column - LANES, waiting)
            waiting = damped * restore
        store(density, start + last - LANES, waiting)
    return float(1.0 - charge)


@kernel
def measure(bunch: Bunch) -> None:
    """Note the bunch's position, length and energy spread."""
    first, last = _window(bunch)
    for column in range(first, last, LANES):
        sums = splat(0.0, LANES)
        for row in range(first, last):
            sums += load(bunch.density, _row_start(bunch, row) + column, LANES)
        store(bunch.scratch, column, sums)
    bunch.values[POSITION], bunch.values[LENGTH] = _mean_and_rms(bunch, bunch.profile)
    bunch.values[SPREAD] = _mean_and_rms(bunch, bunch.scratch)[1] / staggered_spread(bunch.angle)


@inlined
def _mean_and_rms(bunch: Bunch, line: Singles) -> tuple[float, float]:
    first, last = _window(bunch)
    charge = moment = square = splat(0.0, LANES)
    for index in range(first, last, LANES):
        share, coordinate = load(line, index, LANES), load(bunch.axis, index, LANES)
        charge += share
        moment += share * coordinate
        square += share * coordinate * coordinate
    mean = total(moment) / total(charge)
    return mean, math.sqrt(total(square) / total(charge) - mean**2)


@inlined
def _review(bunch: Bunch, leaked: float, roughness: float) -> None:
    """Fit the window to the bunch, and note when no window will do."""
    values, counters = bunch.values, bunch.counters
    first, last = _window(bunch)
    values[LEAK] = max(values[LEAK] * bunch.memory + leaked - _ROUNDING_LEAK * bunch.steps_per_damping, 0.0)
    sigmas = (last - first) * bunch.cell / 2 / values[SPREAD]
    values[ROUGHNESS] += (roughness - values[ROUGHNESS]) * (1 - bunch.memory)
    if values[ROUGHNESS] > _ROUGHNESS_THAT_FAILS:
        counters[FAULT] = UNRESOLVED
    elif first == 0 and not (values[LEAK] < _LEAK_THAT_FAILS and sigmas > _SIGMAS_THAT_FAIL):
        counters[FAULT] = OUTGROWN
    elif first > 0 and (values[LEAK] > _LEAK_THAT_WIDENS or sigmas < _SIGMAS_THAT_WIDEN):
        counters[MARGIN] -= LANES
        values[LEAK], values[TAIL] = 0.0, 1.0
    elif first < bunch.widest_margin:
        tail = total(load(bunch.profile, first, LANES) + load(bunch.profile, last - LANES, LANES))
        values[TAIL] = max(values[TAIL], abs(tail))
        if counters[STEPS] % (bunch.steps_per_damping * bunch.dampings_per_review) == 0:
            if values[TAIL] < _TAIL_THAT_NARROWS:
                _narrow(bunch)
            values[TAIL] = 0.0


@inlined
def _narrow(bunch: Bunch) -> None:
    bunch.counters[MARGIN] += LANES
    first, last = _window(bunch)
    for row in range(bunch.cells):
        outside = not first <= row < last
        if outside:
            bunch.profile[row] = bunch.differences[row] = bunch.flux[BORDER + row] = bunch.wake_force[
                BORDER + row
            ] = 0.0
        for column in range(0, bunch.cells, LANES):
            if outside or not first <= column < last:
                store(bunch.density, _row_start(bunch, row) + column, splat(0.0, LANES))
