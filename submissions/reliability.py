"""Whether probabilities mean what they say, and what each threshold on P(AI) would do."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from submissions.metrics import Predictions, accuracy, f1

BINS = 15
# Even in log-odds, since a good detector's scores crowd at both ends.
CUTS = expit(np.linspace(-8, 8, 33))


def calibration(rows: Predictions) -> dict[str, Any]:
    """Of P(AI) for two classes, and of the likeliest class's probability for more."""
    hits = np.eye(rows.classes)[rows.truth]
    column = np.ones(len(rows), int) if rows.classes == 2 else rows.probabilities.argmax(1)
    said, true = (table[np.arange(len(rows)), column] for table in (rows.probabilities, hits))
    bins = (said * BINS).astype(int).clip(max=BINS - 1)
    counts, saids, trues = (np.bincount(bins, weights, BINS) for weights in (None, said, true))
    squares = np.square(rows.probabilities - hits).sum(1).mean()
    return {
        "ece": float(np.abs(saids - trues).sum() / len(rows)),
        "brier": float(squares / 2 if rows.classes == 2 else squares),
        "curve": [
            {"predicted": saids[n] / counts[n], "observed": trues[n] / counts[n], "rows": int(counts[n])}
            for n in np.flatnonzero(counts)
        ],
    }


def at_threshold(rows: Predictions, threshold: float | np.ndarray) -> Predictions:
    return replace(rows, decision=(rows.probabilities[:, 1] > threshold).astype(int))


def error_rates(rows: Predictions) -> dict[str, float | None]:
    """Of two classes. A rate is None where its class is absent."""
    wrong = rows.decision != rows.truth
    fpr, fnr = (float(wrong[rows.truth == label].mean()) if label in rows.truth else None for label in (0, 1))
    return {"fpr": fpr, "fnr": fnr, "accuracy": accuracy(rows), "f1": f1(rows)}


def sweep(rows: Predictions) -> list[dict[str, float | None]]:
    return [{"threshold": cut} | error_rates(at_threshold(rows, cut)) for cut in CUTS.tolist()]


def distributions(rows: Predictions) -> dict[str, list[float]]:
    """How many real and how many AI rows score between each two `edges`."""
    edges = np.array([0, *CUTS, 1])
    real, ai = (np.histogram(rows.probabilities[rows.truth == label, 1], edges)[0].tolist() for label in (0, 1))
    return {"edges": edges.tolist(), "real": real, "ai": ai}
