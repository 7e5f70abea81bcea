"""Time the kit's metrics, bootstrap and folds beside scikit-learn's, on made-up data.

    python benchmarks/libraries.py

Times are CPU times. A ratio above 1 means that scikit-learn takes longer.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import sklearn
from sklearn import metrics
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.utils import resample

from folds.splitting.splits import deal_groups
from submissions.intervals import resample_groups
from submissions.metrics import METRICS, Predictions

FOLDS = 5
SCIKIT_LEARN: dict[str, Callable[[Predictions], float]] = {
    "auc": lambda rows: metrics.roc_auc_score(rows.truth, rows.probabilities[:, 1]),
    "accuracy": lambda rows: metrics.accuracy_score(rows.truth, rows.decision),
    "balanced_accuracy": lambda rows: metrics.balanced_accuracy_score(rows.truth, rows.decision),
    "f1": lambda rows: metrics.f1_score(rows.truth, rows.decision),
    "log_loss": lambda rows: metrics.log_loss(rows.truth, rows.probabilities),
}


def seconds(work: Callable[[], object]) -> float:
    """The mean of as many calls as fill a fifth of a second."""
    started, calls = time.process_time(), 0
    while time.process_time() - started < 0.2:
        work()
        calls += 1
    return (time.process_time() - started) / calls


def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
    own, other = seconds(ours), seconds(theirs)
    print(f"{name:44}{1000 * own:10.3f} ms{1000 * other:12.3f} ms{other / own:9.2f}", flush=True)


def compare_metrics(count: int, rng: np.random.Generator) -> None:
    truth = rng.integers(2, size=count)
    ai = 1 / (1 + np.exp(-rng.normal(2 * truth - 1)))
    rows = Predictions(truth, np.zeros(count, int), np.arange(count), np.stack([1 - ai, ai], 1), (ai > 0.5).astype(int))
    for name, theirs in SCIKIT_LEARN.items():
        compare(f"{name}, {count:,} rows", partial(METRICS[name].compute, rows), partial(theirs, rows))
    compare("confusion matrix", rows.confusion, partial(metrics.confusion_matrix, truth, rows.decision))
    compare(
        "20 stratified bootstrap samples",
        lambda: list(resample_groups(rows.group, 20, 0, truth)),
        lambda: [resample(rows.group, stratify=truth, random_state=seed) for seed in range(20)],
    )


def compare_folds(count: int, rng: np.random.Generator) -> None:
    labels = rng.integers(2, size=count)
    pairs, lone = np.arange(count) // 2, np.arange(count)
    compare(
        f"StratifiedGroupKFold, {count:,} rows in pairs",
        lambda: deal_groups(labels, labels, pairs, FOLDS, rng),
        lambda: list(StratifiedGroupKFold(FOLDS).split(labels, labels, pairs)),
    )
    compare(
        f"StratifiedKFold, {count:,} lone rows",
        lambda: deal_groups(labels, labels, lone, FOLDS, rng),
        lambda: list(StratifiedKFold(FOLDS, shuffle=True).split(labels, labels)),
    )


def time_import() -> None:
    """On top of what `score` and `tune` import anyway."""
    program = (
        "import time, pandas, scipy.special, scipy.sparse.csgraph; started = time.process_time(); "
        "import sklearn.metrics; print(time.process_time() - started)"
    )
    print(f"Importing sklearn.metrics adds {float(subprocess.check_output([sys.executable, '-c', program])):.2f} s.")


def main() -> None:
    rng = np.random.default_rng(0)
    print(f"{f'scikit-learn {sklearn.__version__}':44}{'ours':>13}{'theirs':>15}{'ratio':>9}")
    for count in (2_000, 100_000):
        compare_metrics(count, rng)
    compare_folds(10_000, rng)
    time_import()


if __name__ == "__main__":
    main()
