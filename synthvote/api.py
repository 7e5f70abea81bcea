"""The commands as methods, for scripts and notebooks. docs/python.md shows them in use."""

import html
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from folds.manifest import Hints, Task
from submissions.formats import Values
from submissions.metrics import Views
from submissions.scorecard import Scorecard
from synthvote import pipeline, plugins
from synthvote.analysis.report import report
from synthvote.budget.clock import Clock, read_duration
from synthvote.console import beside_final, forecast_line
from synthvote.export.archive import open_run
from synthvote.export.limits import Limits
from synthvote.export.reducing import export_within
from synthvote.inference.evaluate import evaluate
from synthvote.inference.rule import Rule
from synthvote.inference.stage import Submission, infer
from synthvote.json_files import read_as
from synthvote.recipe import as_table
from synthvote.training.request import Request
from synthvote.voting.records import Expected, RunScore
from synthvote.voting.stage import tune

Location = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Score:
    """What training, tuning or an evaluation measured."""

    card: Scorecard

    @cached_property
    def details(self) -> dict[str, Any]:
        """The whole of `score.json` or `evaluation.json`."""
        return self.card.as_json()

    @property
    def final_score(self) -> float:
        return self.card.final_score

    @property
    def interval(self) -> tuple[float, float]:
        return self.card.interval

    @property
    def expected(self) -> Expected | None:
        """The forecast for the test images, with its `score`, `interval` and `basis`. An evaluation has none."""
        return self.card.expected if isinstance(self.card, RunScore) else None

    def table(self, part: str) -> pd.DataFrame:
        """`members`, `conditions`, `generators` or `thresholds`."""
        return pd.DataFrame.from_dict(self.details[part], "index").drop(columns="predicted", errors="ignore")

    def __repr__(self) -> str:
        low, high = self.interval
        return f"{self.card.metric} {self.final_score:.4f} (95% interval {low:.4f} to {high:.4f})"

    def _repr_html_(self) -> str:
        lines = beside_final(self.card) if isinstance(self.card, RunScore) else []
        if self.expected:
            lines.insert(0, forecast_line(self.expected))
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in lines)
        parts = [part for part in ("members", "generators", "conditions", "thresholds") if part in self.details]
        tables = (
            f"<details><summary>{part}</summary>{self.table(part).round(4).to_html()}</details>" for part in parts
        )
        return f"<h3>{html.escape(repr(self))}</h3>{notes}{''.join(tables)}"


@dataclass(frozen=True)
class Report:
    """A notebook shows it in place."""

    file: Path

    def _repr_html_(self) -> str:
        page = html.escape(self.file.read_text("utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1))
        return f'<iframe sandbox srcdoc="{page}" title="synthvote report" width="100%" height="700"></iframe>'


class Run:
    """A run folder. Each method does what the command of its name does, and raises `ValueError` or `OSError`."""

    def __init__(self, folder: Location, device: str = "auto") -> None:
        self.folder, self.device = open_run(Path(folder)), device

    def __repr__(self) -> str:
        return f"Run({str(self.folder.path)!r})"

    def train(
        self,
        data: Location,
        recipe: Location | None = None,
        *,
        budget: str | None = None,
        settings: Mapping[str, object] | None = None,
        backbones: Sequence[str] = (),
        group: str | None = None,
        task: Task | None = None,
        ai_class: str | None = None,
        real_classes: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
        skip_unreadable: bool = False,
        validation: Location | None = None,
        extra: Location | Sequence[Location] = (),
        test: Location | None = None,
    ) -> Score:
        """Train what is missing, tune and write the report. `settings` are recipe keys, as for `--set`.

        The run is tuned for the `test` images, and its forecast is for them. `infer` writes their submission.
        """
        if task not in (None, "detection", "attribution"):
            raise ValueError(f"task is 'detection' or 'attribution', not {task!r}")
        clock = None if budget is None else Clock(read_duration(budget))
        hints = Hints(group, ai_class, _listed(real_classes), dict(columns or {}), task)
        named = None if recipe is None else os.fspath(recipe)
        request = Request(
            data=Path(data),
            recipe=named,
            settings=as_table(settings or {}),
            backbones=_listed(backbones),
            hints=hints,
            skip_unreadable=skip_unreadable,
            device=self.device,
            clock=clock,
            extra=[Path(extra)] if isinstance(extra, str | os.PathLike) else list(map(Path, extra)),
            validation=Path(validation) if validation else None,
            test=Path(test) if test else None,
        )
        pipeline.run_all(self.folder, request, None)
        return Score(read_as(RunScore, self.folder.score_file))

    def tune(self, metric: str | None = None, views: Views | None = None, fpr: float | None = None) -> Score:
        if views not in (None, "degraded", "clean") or not (fpr is None or 0 < fpr < 1):
            raise ValueError("views is 'degraded' or 'clean', and fpr lies between 0 and 1")
        may_be_redefined = (metric or self.folder.record().recipe.metric) not in plugins.BUILT_IN
        return Score(tune(self.folder, metric, views, fpr, force=may_be_redefined))

    def evaluate(
        self,
        data: Location,
        conditions: Sequence[str] = (),
        fast: bool = False,
        output: Location | None = None,
        *,
        ai_class: str | None = None,
        real_classes: Sequence[str] = (),
        columns: Mapping[str, str] | None = None,
    ) -> Score:
        hints = Hints(ai_class=ai_class, real_classes=_listed(real_classes), columns=dict(columns or {}))
        folder = Path(output) if output else None
        return Score(evaluate(self.folder, Path(data), self.device, fast, _listed(conditions), folder, hints))

    def report(self) -> Report:
        return Report(report(self.folder))

    def infer(
        self,
        images: Location,
        output: Location | None = None,
        *,
        like: Location | None = None,
        values: Values | None = None,
        fast: bool = False,
        force: bool = False,
        adapt: bool = False,
        shares: str | Mapping[object, float] | None = None,
    ) -> Path:
        """Write a submission, by default into the run. For scores in a table, use `synthvote.load(...).predict`."""
        target, sample = (Path(place) if place else None for place in (output, like))
        if isinstance(shares, Mapping):
            shares = ",".join(f"{label}={share}" for label, share in shares.items())
        submission = Submission(
            Path(images), target, sample, values, force=force, fast=fast, rule=Rule(shares=shares), adapt=adapt
        )
        return infer(self.folder, submission, self.device, accept_same=True).output

    def export(
        self,
        output: Location,
        onnx: bool = False,
        fast: bool = False,
        *,
        max_parameters: int | float | str | None = None,
        max_ms: float | str | None = None,
    ) -> Path:
        export_within(Limits.read(max_parameters, max_ms), self.folder, Path(output), onnx, fast, self.device)
        return Path(output)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
