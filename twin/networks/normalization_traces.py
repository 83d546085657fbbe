"""What a Stable-Baselines3 zip shows of a training under VecNormalize, which it does not state.

An on-policy agent keeps a raw observation only under VecNormalize. An off-policy agent keeps one in any case, so
its last two observations and its optimiser's state must tell.
"""

import zipfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from twin.models.errors import InputError
from twin.networks import inert_pickle
from twin.networks.inert_pickle import Reals
from twin.networks.sb3_archive import AN_AGENT, DAMAGE, Attributes, TorchFile, parsed, reading

_LARGEST_JUMP = 100
"""Between the sizes of two successive observations. Beyond it, one of them has been normalised."""
_UNIT_MEDIAN, _UNIT_LOWER_QUARTILE, _UNIT_LARGEST = (0.63, 1.5), 0.35, 2.2
"""Bounds on the `input_sizes` of normalised inputs. They are set to hold for the agents of the RL Zoo."""
_CONSTANT_SIZE = 1e-3
"""An input that never changes is normalised to about zero."""
_ROUNDING = 2e-7
_SPARE_BITS = 10
"""Of a float32's 24. A 14-bit code leaves so many at zero."""


@dataclass(frozen=True)
class LastObservations:
    """With a row for each environment."""

    seen: Reals | None
    """The last that the policy was given."""
    raw: Reals | None
    """On-policy: the first under VecNormalize, else none. Off-policy: under VecNormalize `seen` before it was
    normalised, and without it the observation before `seen`."""
    off_policy: bool


def last_observations(path: Path, agent: Attributes) -> LastObservations:
    with reading(path, AN_AGENT):
        found = [
            parsed(agent[key]) if agent.get(key) else None for key in ("_last_obs", "_last_original_obs")
        ]
        if any(isinstance(each, dict) or (each and each.items) for each in found):
            raise InputError(
                "It was trained on Dict observations, as with HER, where one flat Box is needed."
            )
        seen, raw = (inert_pickle.array(each) if each else None for each in found)
    return LastObservations(seen, raw, "buffer_size" in agent)


def input_sizes(archive: zipfile.ZipFile, first_layer: tuple[int, ...]) -> Reals | None:
    """About the rms of each input that an off-policy actor was trained on, if its optimiser has kept that.

    The gradient of a weight is that of its neuron's bias times its input. Adam keeps the mean square of both.
    """
    try:
        saved = TorchFile(archive, "actor.optimizer.pth")
        moments = [each["exp_avg_sq"] for each in saved.entries["state"].values()]
        of_weights, of_biases = next(
            (saved.tensor("moment", one), saved.tensor("moment", other))
            for one, other in pairwise(moments)
            if (saved.shape(one), saved.shape(other)) == (first_layer, first_layer[:1])
        )
    except (StopIteration, InputError, *DAMAGE):
        return None
    if not (total := of_biases.sum(dtype=float)) > 0:
        return None
    return np.asarray(np.sqrt(np.abs(of_weights.sum(axis=0, dtype=float)) / total))


def shows_normalization(last: LastObservations, space: tuple[Reals, Reals]) -> bool:
    """Whether an off-policy agent's last two observations cannot both be raw. `space` holds their bounds."""
    seen, raw = last.seen, last.raw
    if seen is None or raw is None or np.array_equal(seen, raw):
        return False
    if seen.dtype != raw.dtype or seen.shape != raw.shape:
        return True
    seen_inside, raw_inside = (((space[0] <= each) & (each <= space[1])).all() for each in (seen, raw))
    return (
        bool(raw_inside and not seen_inside)
        or _jumps_to_unit_size(seen, raw)
        or bool((_on_a_circle(raw) & ~_near_a_circle(seen, 1e-4)).any())
        # One round number may be the limit at which normalised values are clipped.
        or (_round_numbers(raw) >= 3 and _round_numbers(seen) <= 1)
        or _lie_on_lines(seen, raw)
    )


def suggests_normalization(last: LastObservations, sizes: Reals | None) -> bool:
    """Whether the training saw only inputs of unit size, and the last observations do not show that they were raw."""
    if sizes is None or last.seen is None or last.raw is None or _are_both_raw(last.seen, last.raw):
        return False
    if not len(varying := sizes[sizes > _CONSTANT_SIZE]):
        return False
    return bool(
        _UNIT_MEDIAN[0] <= np.median(varying) <= _UNIT_MEDIAN[1]
        and np.quantile(varying, 0.25, method="lower") >= _UNIT_LOWER_QUARTILE
        and varying.max() <= _UNIT_LARGEST
    )


def _are_both_raw(seen: Reals, raw: Reals) -> bool:
    """Normalisation changes every value. Without it flags recur, and samples move on through a shift register."""
    recurs = any(np.isin(now[now != 0], before).any() for now, before in zip(seen, raw, strict=False))
    return recurs or bool((_on_a_circle(seen) & _near_a_circle(raw, _ROUNDING)).any())


def _jumps_to_unit_size(seen: Reals, raw: Reals) -> bool:
    """A new episode makes a jump too, but seldom by so much, and to the size of normalised values."""
    seen_rms, raw_rms = (float(np.sqrt(np.square(each, dtype=float).mean())) for each in (seen, raw))
    is_standard = seen.size >= 3 and 0.3 < seen_rms < 3
    return is_standard and raw_rms > 0 and not seen_rms / _LARGEST_JUMP < raw_rms < seen_rms * _LARGEST_JUMP


def _near_a_circle(observations: Reals, tolerance: float) -> np.ndarray:
    """For each value and the next. An angle is commonly observed as its cosine and then its sine."""
    return np.asarray(np.abs(np.hypot(observations[..., :-1], observations[..., 1:]) - 1) < tolerance)


def _on_a_circle(observations: Reals) -> np.ndarray:
    # Near an axis, a flag of 1 beside a small number would pass for an angle.
    is_one = np.abs(observations) == 1
    return np.asarray(_near_a_circle(observations, _ROUNDING) & ~is_one[..., :-1] & ~is_one[..., 1:])


def _round_numbers(observations: Reals) -> int:
    """How many different sizes besides zero have few significant bits, as counts and a digitiser's samples do."""
    sizes = np.unique(np.abs(observations[observations != 0]).astype(np.float32))
    return int(np.count_nonzero(sizes.view(np.uint32) % 2**_SPARE_BITS == 0))


def _lie_on_lines(seen: Reals, raw: Reals) -> bool:
    """Across three environments or more, each normalised value is a straight line in its raw value."""
    x, y = (each.reshape(len(each), -1) - each.reshape(len(each), -1).mean(0) for each in (raw, seen))
    slopes = (x * y).sum(0) / np.maximum((x * x).sum(0), 1e-30)
    return (
        len(x) >= 3
        and bool(x.any())
        and np.allclose(slopes * x, y, atol=1e-5)
        and not np.allclose(slopes, 1, 0.05)
    )
