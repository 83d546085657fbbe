"""A grid detector for calorimeter images, in the style of CALONet (Layh 2023).

CALONet's layers and data are not published, so both are our own: round showers on noise, and a
small convolutional network that says for each cell of a grid whether a shower lies in it, and where.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.network import Conv, Floats, Layer, Network, Pool
from twin.networks.torch_threads import on_one_thread

TOWERS, CELL_TOWERS, DEPTHS = 16, 4, 2
CELLS = TOWERS // CELL_TOWERS
_OCCUPANCY, _NOISE, _BATCH = 0.12, 0.08, 32
_WIDTHS = np.array([0.7, 1.3])
"""Of a shower, in towers, in the front and the back layer."""


class Events(NamedTuple):
    images: Floats
    """Shaped (events, depths, towers, towers)."""
    present: NDArray[np.bool_]
    """Shaped (events, cells, cells)."""
    offsets: Floats
    """Shaped (events, 2, cells, cells): each shower's centre, in towers from its cell's."""


def synthetic_events(count: int, seed: int = 0) -> Events:
    """Images of round showers on noise, with the truth about each.

        images, present, offsets = synthetic_events(100, seed=1)

    Args:
        count: How many events.
        seed: `train_detector` learns from those of its own seed, so test on another.
    """
    generator = np.random.default_rng(seed)
    present = generator.random((count, CELLS, CELLS)) < _OCCUPANCY
    offsets = generator.uniform(-0.4, 0.4, (count, 2, CELLS, CELLS)) * CELL_TOWERS
    centres = (np.indices((CELLS, CELLS)) + 0.5) * CELL_TOWERS - 0.5 + offsets
    profiles = np.exp(-0.5 * ((np.arange(TOWERS) - centres[..., None, None]) / _WIDTHS[:, None]) ** 2)
    energies = present[..., None] * generator.uniform(0.3, 1.0, (count, CELLS, CELLS, DEPTHS))
    images = np.einsum("eijd,eijdy,eijdx->edyx", energies, profiles[:, 0], profiles[:, 1], optimize=True)
    images += _NOISE * generator.standard_normal(images.shape)
    return Events(images.astype(np.float32), present, offsets.astype(np.float32))


@on_one_thread()
def train_detector(steps: int = 600, seed: int = 0) -> Network:
    """A network whose output is (3, cells, cells): a score that is positive for a shower, then its two offsets.

        network = train_detector(steps=300)

    Args:
        steps: Of Adam, each on 32 events.
        seed: Of the events and the first weights.
    """
    import torch
    from torch import nn

    images, present, offsets = map(torch.tensor, synthetic_events(2048, seed))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        convolutions = [
            nn.Conv2d(DEPTHS, 8, 3, padding=1),
            nn.Conv2d(8, 16, 4, 2, padding=1),
            nn.Conv2d(16, 3, 1),
        ]
        model = nn.Sequential(
            convolutions[0], nn.ReLU(), nn.MaxPool2d(2), convolutions[1], nn.ReLU(), convolutions[2]
        )
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for batch in torch.randint(len(images), (steps, _BATCH)):
            output, truth = model(images[batch]), present[batch].float()
            misplacement = (truth[:, None] * (output[:, 1:] - offsets[batch]) ** 2).mean()
            optimizer.zero_grad()
            (nn.functional.binary_cross_entropy_with_logits(output[:, 0], truth) + misplacement).backward()
            optimizer.step()
    first, second, last = ([array.detach().numpy() for array in each.parameters()] for each in convolutions)
    layers: tuple[Layer, ...] = (
        Conv(first[0], first[1], "relu", padding=(1, 1, 1, 1), name="features"),
        Pool("max", (2, 2), (2, 2), name="pool"),
        Conv(second[0], second[1], "relu", (2, 2), (1, 1, 1, 1), name="cells"),
        Conv(last[0], last[1], name="detections"),
    )
    return Network(layers, sample_shape=(DEPTHS, TOWERS, TOWERS))


def score(events: Events, outputs: Floats) -> dict[str, float]:
    """The share of showers found, the share of detections that are showers, and their rms distance in towers.

        print(score(events, Deployment(network).run(events.images)[0])["efficiency"])

    Args:
        events: From `synthetic_events`.
        outputs: The detector's, for those events' images.
    """
    detected = outputs[:, 0] > 0
    found = detected & events.present
    squares = np.square(outputs[:, 1:] - events.offsets).sum(1)[found]
    return {
        "efficiency": float(found.sum() / max(events.present.sum(), 1)),
        "purity": float(found.sum() / max(detected.sum(), 1)),
        "distance_towers": float(np.sqrt(squares.sum() / max(found.sum(), 1))),
    }
