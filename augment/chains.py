"""A few operations in random order: what the simulator and the `chain` conditions apply."""

from collections.abc import Sequence

import numpy as np

from augment.operations import OPERATIONS


def random_chain(
    image: np.ndarray,
    rng: np.random.Generator,
    names: Sequence[str],
    fewest: int,
    most: int,
    probability: float = 1,
    harsh: bool = False,
    easing: float = 0,
) -> np.ndarray:
    """`easing` moves each amount this share of the way to its operation's mildest."""
    if rng.random() >= probability:
        return image
    length = rng.integers(fewest, most + 1)
    for position in rng.permutation(len(names))[:length]:
        operation = OPERATIONS[names[position]]
        amount = rng.uniform(*operation.harsh if harsh else operation.usual)
        image = operation.apply(image, amount + easing * (operation.mildest - amount), rng)
    return image
