"""Stand-ins for a test set from new sources, made of the sources that a fold left out."""

from collections.abc import Iterator
from itertools import islice, product

import numpy as np

from ensemble.tuning import OutOfFold

FEWEST_OF_A_CLASS = 8
MOST_PER_FOLD = 20


def trial_sets(rows: OutOfFold, prior: np.ndarray) -> list[np.ndarray]:
    """Row numbers for each choice of one source per class, and for each whole fold. `rows.group` numbers the sources.

    Every set is cut to the class shares of `prior`, since those would change its scores' spread.
    """
    rng, sets = np.random.default_rng(0), []
    for by_class in _choices(rows):
        size = min(len(own) / share for own, share in zip(by_class, prior, strict=True))
        if min(map(len, by_class)) >= FEWEST_OF_A_CLASS:
            kept = [max(2, round(size * share)) for share in prior]
            sets.append(np.concatenate([rng.permutation(own)[:n] for own, n in zip(by_class, kept, strict=True)]))
    return sets


def _choices(rows: OutOfFold) -> Iterator[tuple[np.ndarray, ...]]:
    for fold in np.unique(rows.fold):
        classes = [np.flatnonzero((rows.fold == fold) & (rows.truth == label)) for label in range(rows.logits.shape[2])]
        sources = [[own[rows.group[own] == source] for source in np.unique(rows.group[own])] for own in classes]
        yield tuple(classes)
        if max(map(len, sources)) > 1:
            yield from islice(product(*sources), MOST_PER_FOLD)
