"""A degradation or a metric from the user's own code. Training and tuning need it again; scoring images does not."""

import re
from collections.abc import Callable

import numpy as np

from augment.conditions import CONDITIONS
from augment.operations import OPERATIONS, Operation
from submissions.metrics import METRICS, Metric, Predictions

BUILT_IN = {*OPERATIONS, *CONDITIONS, *METRICS, "auto"}


def add_degradation(
    name: str, apply: Callable[[np.ndarray, float, np.random.Generator], np.ndarray], amounts: tuple[float, float]
) -> None:
    """`apply(image, amount, rng)` takes and returns RGB uint8, and draws any randomness from `rng`.

    It joins the simulator of members that are trained from now on, with amounts from the milder to the harsher of
    `amounts`. It also becomes a condition of `evaluate`, at their middle.
    """
    _check_name(name)

    def checked(image: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
        changed = np.asarray(apply(image.copy(), amount, rng))  # the image may lie in a cache
        if changed.dtype != np.uint8 or changed.shape[2:] != (3,) or not changed.size:
            raise ValueError(
                f"the degradation {name!r} must return RGB uint8, not {changed.dtype} of shape {changed.shape}"
            )
        return np.ascontiguousarray(changed)

    span = min(amounts), max(amounts)
    OPERATIONS[name] = Operation(checked, mildest=amounts[0], usual=span, harsh=span)
    CONDITIONS[name] = lambda image, rng: checked(image, sum(amounts) / 2, rng)


def add_metric(
    name: str,
    compute: Callable[[np.ndarray, np.ndarray], float],
    takes_labels: bool = False,
    higher_is_better: bool = True,
) -> None:
    """`compute(truth, predicted)`, as scikit-learn's metrics are called. Classes are numbers, and of two, AI is 1.

    `predicted` holds the answers if it `takes_labels`; else P(AI) for two classes, and a column per class for more.
    """
    _check_name(name)

    def of_rows(rows: Predictions) -> float:
        scores = rows.probabilities[:, 1] if rows.classes == 2 else rows.probabilities
        return float(compute(rows.truth, rows.decision if takes_labels else scores))

    METRICS[name] = Metric(name, of_rows, takes_labels, higher_is_better)


def _check_name(name: str) -> None:
    """One of the user's own may be given again, as when a notebook's cell is run twice."""
    if name in BUILT_IN or not re.fullmatch(r"[a-z]\w*", name) or not name.islower():
        raise ValueError(f"{name!r} must be a new name, in lower-case letters, digits and _")
