"""How much an image's score moves when the image is degraded."""

import numpy as np

SET_ASIDE = np.arange(0, 51, 5) / 100


def spread(probabilities: np.ndarray) -> np.ndarray:
    """From (image, view, class) with the image itself first: the deviation of its likeliest class's probability."""
    likeliest = probabilities[:, 0].argmax(1)
    return probabilities[np.arange(len(probabilities)), :, likeliest].std(1)


def errors_left(wrong: np.ndarray, doubt: np.ndarray) -> list[float]:
    """The error rate among the images that remain, as each share in `SET_ASIDE` of the most doubtful is taken out."""
    surest_first = wrong[np.argsort(doubt, kind="stable")]
    remaining = [max(1, round(len(wrong) * (1 - share))) for share in SET_ASIDE]
    return [float(surest_first[:count].mean()) for count in remaining]
