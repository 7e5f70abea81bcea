"""Named test conditions. Each applies to the whole image at its own size, before a model's resize."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from augment import operations
from augment.chains import random_chain
from augment.names import CLEAN

Condition = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _at(operation: Callable[..., np.ndarray], amount: float) -> Condition:
    return lambda image, rng: operation(image, amount, rng)


# With the clean image, these are the detection challenge's 15 conditions.
CHALLENGE: dict[str, Condition] = {
    **{f"jpeg_{quality}": _at(operations.jpeg, quality) for quality in (90, 70, 50, 30)},
    **{f"blur_{sigma}": _at(operations.blur, sigma) for sigma in (0.5, 1, 2)},
    **{f"resize_{factor}": _at(operations.down_and_up, factor) for factor in (0.5, 0.25)},
    **{f"noise_{sigma}": _at(operations.noise, sigma) for sigma in (0.02, 0.05, 0.1)},
    "colour_jitter": _at(operations.colour_jitter, 0.2),
    "centre_crop": _at(operations.centre_crop, 0.8),
}

# The attribution competition puts each test image through one to three undisclosed operations.
CHAINS: dict[str, Condition] = {
    f"chain_{length}": functools.partial(random_chain, names=tuple(operations.OPERATIONS), fewest=length, most=length)
    for length in (1, 2, 3)
}

CONDITIONS: dict[str, Condition] = {
    CLEAN: lambda image, rng: image,
    **CHALLENGE,
    **CHAINS,
    "screenshot": _at(operations.screenshot, 0.85),
}
# `synthvote.add_degradation` adds to `CONDITIONS`, but a bundle carries only these.
BUILT_IN_CONDITIONS = frozenset(CONDITIONS)
# For `--explain`. None is random, so an image's spread depends on its pixels alone.
STABILITY = "jpeg_50", "blur_1", "resize_0.5", "centre_crop"
SUITES = {"challenge": list(CHALLENGE), "chains": list(CHAINS)}


def usual_suite(detection: bool) -> str:
    return "challenge" if detection else "chains"


def draw_conditions(identities: Sequence[int], suite: str, views: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The image and condition of each validation view: every image clean, and under `views` of the suite.

    Below 1, `views` is the share of the images that get one. An image's conditions follow from its identity alone,
    so they stay as they are when other rows or labels change.
    """
    rngs = [np.random.default_rng([seed, identity]) for identity in identities]
    turns = [rng.permutation(len(SUITES[suite]))[: math.ceil(views)] for rng in rngs]
    images, conditions = _with_clean_views(np.array(SUITES[suite])[np.array(turns)])
    is_degraded = np.array([rng.random() < views for rng in rngs])
    kept = (conditions == CLEAN) | is_degraded[images]
    return images[kept], conditions[kept]


def rotate_conditions(labels: np.ndarray, suite: str, views: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """As `draw_conditions`, for runs whose views follow their rows. Conditions are dealt round within each class."""
    names = np.array(SUITES[suite])
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    turns = np.empty((len(labels), views), int)
    turns[order] = np.arange(turns.size).reshape(turns.shape)
    return _with_clean_views(names[turns % len(names)])


def _with_clean_views(degraded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    images, views = degraded.shape
    return np.repeat(np.arange(images), 1 + views), np.column_stack([np.full(images, CLEAN), degraded]).ravel()
