"""synthvote: a kit for competitions on AI-generated images."""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from synthvote.api import Run, Score
    from synthvote.inference.predictor import Predictor
    from synthvote.plugins import add_degradation, add_metric
    from synthvote.practice import write_practice_images

__version__ = "0.3.0"
__all__ = ["Predictor", "Run", "Score", "add_degradation", "add_metric", "load", "write_practice_images"]
# These are imported on first use: torch takes seconds, and `--help` must not wait for it.
_HOMES = {"Predictor": "inference.predictor", "Run": "api", "Score": "api", "write_practice_images": "practice"}
_HOMES |= dict.fromkeys(["add_degradation", "add_metric"], "plugins")

# The hub is asked for weights and told nothing.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def load(
    run: str | os.PathLike[str],
    device: str = "auto",
    fast: bool = False,
    threshold: str | float | None = None,
    calibration: str | os.PathLike[str] | None = None,
    unknown: bool = False,
) -> "Predictor":
    """The trained vote in a run folder or bundle; call `predict` on it. The options are those of `synthvote infer`."""
    from synthvote.export.archive import open_run
    from synthvote.inference.engine import Engine
    from synthvote.inference.predictor import Predictor
    from synthvote.inference.rule import Rule
    from synthvote.voting.tuned import current_vote

    folder = open_run(Path(run))
    tuned = current_vote(folder, folder.record())
    rule = Rule(threshold, Path(calibration) if calibration else None, unknown)
    return Predictor(Engine(folder, tuned, device, fast, rule.applied_to(tuned.vote, tuned.record.classes)))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'synthvote' has no attribute {name!r}")
    return getattr(importlib.import_module(f"synthvote.{_HOMES[name]}"), name)


def _refuse_shadows() -> None:
    """Our packages have common names, so a user's `models.py` can stand in front of one."""
    home = Path(__file__).resolve().parent.parent
    for name in ("augment", "ensemble", "folds", "models", "submissions"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve() != home / name / "__init__.py":
            raise ImportError(f"{spec.origin} hides synthvote's own {name!r} package; rename it")


_refuse_shadows()
