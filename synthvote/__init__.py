"""synthvote: a kit for competitions on AI-generated images."""

import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from synthvote.predictor import Predictor

__version__ = "0.1.0"
__all__ = ["load"]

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
    """The trained vote in a run folder; call `predict` on it. The options are those of `synthvote infer`."""
    from synthvote.answers import Rule
    from synthvote.predictor import Predictor  # torch takes seconds to import, and `--help` must not wait for it
    from synthvote.run_folder import RunFolder

    rule = Rule(threshold, Path(calibration) if calibration else None, unknown)
    return Predictor(RunFolder(Path(run)), device, fast, rule)


def _refuse_shadows() -> None:
    """Our packages have common names, so a user's `models.py` can stand in front of one."""
    home = Path(__file__).resolve().parent.parent
    for name in ("augment", "ensemble", "folds", "models", "submissions"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve() != home / name / "__init__.py":
            raise ImportError(f"{spec.origin} hides synthvote's own {name!r} package; rename it")


_refuse_shadows()
