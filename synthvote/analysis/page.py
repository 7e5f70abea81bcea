"""`report.html`: one file that needs no network and runs no script."""

from collections.abc import Iterator

import jinja2
import numpy as np
from scipy.special import expit, logit

from ensemble.stability import SET_ASIDE, errors_left, spread
from folds.messages import legible
from submissions.metrics import find_metric
from synthvote.analysis.advice import advice
from synthvote.analysis.charts import Chart, line_chart
from synthvote.analysis.confusion import Confusion
from synthvote.analysis.examples import Examples
from synthvote.analysis.pictures import Pictures
from synthvote.console import beside_final
from synthvote.data.audit import Findings
from synthvote.data.survey import describe, read_survey
from synthvote.json_files import read_as
from synthvote.run_folder import RunFolder
from synthvote.voting.records import RunScore, TunedVote
from synthvote.voting.validation import CrossFitted

PAIRS_SHOWN, SETS_SHOWN = 5, 10
# A longer table is unreadable, and `report/` has it whole.
MOST_GENERATORS = 60


def render(run: RunFolder, tuned: TunedVote, pictures: Pictures) -> str:
    record, score = tuned.record, tuned.score
    saved = tuned.cross_fitted()
    audit = read_as(Findings, run.audit_file)
    survey = read_survey(run)
    typical = find_metric("auto", views=score.views).typical(saved.rows.condition)
    examples = Examples(record.classes, saved, typical, pictures)
    label_errors = examples.label_errors()
    confusion = Confusion.from_score(score)
    both_ways = confusion.generators == confusion.classes
    conflicts = [found for found in audit.duplicates.sets if found.is_conflicting]
    weakest = sorted(score.generators, key=lambda name: score.generators[name].recall)[:MOST_GENERATORS]
    generators = [name for name in score.generators if name in weakest]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("synthvote.analysis"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html.jinja").render(
        name=run.path.resolve().name,
        score=score,
        record=record,
        validated_images=len(np.unique(saved.images)),
        audit=audit,
        survey_lines=describe(survey) if survey else [],
        notes=beside_final(score),
        advice=list(advice(record, score, audit, survey, label_errors[0])),
        conflicts=conflicts[:SETS_SHOWN],
        overlap=_overlap(saved, typical),
        generators=generators,
        pairs=[(*pair, examples.confused(*pair[:2], both_ways)) for pair in confusion.pairs()[:PAIRS_SHOWN]],
        both_ways=both_ways,
        conditions=saved.conditions,
        heat={name: _by_condition(saved, examples.sources[name][1]) for name in generators},
        calibration_charts=list(_calibration_charts(score)),
        stability=_stability_chart(saved),
        mistakes=examples.mistakes(),
        label_errors=label_errors,
        training_charts=list(_training_charts(run, tuned.vote.members)),
    )
    return legible(page)


def _overlap(saved: CrossFitted, typical: np.ndarray) -> list[list[float]]:
    """Of the views that either of two members gets wrong, the share that both do."""
    wrong = (saved.member_decisions != saved.rows.truth)[:, typical].astype(float)
    both = wrong @ wrong.T
    return (both / (np.add.outer(both.diagonal(), both.diagonal()) - both).clip(min=1)).tolist()


def _by_condition(saved: CrossFitted, own: np.ndarray) -> list[tuple[int, int]]:
    """Per condition: the views that are answered rightly, and all views."""
    rows, count = saved.rows[own], len(saved.conditions)
    right, total = (np.bincount(rows.condition, weights, count) for weights in (rows.decision == rows.truth, None))
    return list(zip(right.astype(int).tolist(), total.tolist(), strict=True))


def _calibration_charts(score: RunScore) -> Iterator[Chart]:
    curve = score.calibration.curve
    observed = [point.predicted for point in curve], [point.observed for point in curve]
    yield line_chart("How often it is true", "predicted probability", {"observed": observed, "ideal": ([0, 1], [0, 1])})
    if score.sweep:
        cuts = [point.threshold for point in score.sweep]
        rates = {
            "false positives": (cuts, np.array([point.fpr for point in score.sweep])),
            "false negatives": (cuts, np.array([point.fnr for point in score.sweep])),
        }
        yield line_chart("Error rates", "threshold on P(AI)", rates, in_log_odds=True)
    if counts := score.distributions:
        edges = logit(counts.edges).clip(-8.5, 8.5)  # the outer ones are infinite
        middles = expit((edges[:-1] + edges[1:]) / 2)
        shares = {
            "real": (middles, np.divide(counts.real, sum(counts.real))),
            "AI": (middles, np.divide(counts.ai, sum(counts.ai))),
        }
        yield line_chart("Share of the class's views", "P(AI)", shares, in_log_odds=True)


def _stability_chart(saved: CrossFitted) -> Chart:
    """Of the images that have degraded views, which are equally many. The clean one is what a user would give."""
    order = np.lexsort((saved.rows.condition, saved.images))
    views = np.bincount(saved.images)
    rows = saved.rows[order[views[saved.images[order]] == views.max()]]
    clean = rows[rows.condition == 0]
    doubts = {
        "least stable first": spread(rows.probabilities.reshape(len(clean), -1, rows.classes)),
        "least confident first": -clean.probabilities.max(1),
    }
    wrong = clean.decision != clean.truth
    lines = {name: (100 * SET_ASIDE, np.multiply(100, errors_left(wrong, doubt))) for name, doubt in doubts.items()}
    return line_chart("Errors among the remaining images, %", "images set aside, %", lines)


def _training_charts(run: RunFolder, members: list[str]) -> Iterator[Chart]:
    """A pass is an epoch, or one of a ridge solver's."""
    for member in members:
        lines = {}
        for fold in run.finished_folds(member):
            if epochs := run.history(member, fold).epochs:
                lines[f"fold {fold}"] = [each["epoch"] for each in epochs], [each["loss"] for each in epochs]
        if lines:
            yield line_chart(f"{member}: training loss", "pass over the data", lines)
