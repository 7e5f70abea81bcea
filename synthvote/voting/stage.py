"""The tune stage: from saved out-of-fold logits to `ensemble.json` and `score.json`. It runs no model."""

from submissions.metrics import find_metric
from synthvote.console import (
    beside_final,
    forecast_line,
    say,
    show_calibration,
    show_final,
    show_table,
    show_thresholds,
)
from synthvote.run_folder import RunFolder
from synthvote.voting.records import RunScore, TunedVote
from synthvote.voting.tuned import retune


def tune(
    run: RunFolder,
    metric: str | None = None,
    views: str | None = None,
    fpr: float | None = None,
    force: bool = False,
    quiet_forecast: bool = False,
) -> RunScore:
    """A metric, views or false-positive rate given here become the run's own. `force` tunes a current vote anew."""
    run.refuse_bundle()
    record = run.record()
    if metric:
        metric = find_metric(metric, record.classes.detection).name
    asked = {"metric": metric, "views": views, "false_positive_rate": fpr}
    tuned = retune(run, record, {key: value for key, value in asked.items() if value}, force)
    _show(tuned)
    say(f"Scores are in {run.score_file}")
    if not quiet_forecast:
        show_expected(tuned.score)
    return tuned.score


def show_expected(score: RunScore) -> None:
    if score.expected:
        say(f"\n{forecast_line(score.expected)}")


def _show(tuned: TunedVote) -> None:
    score = tuned.score
    if unfinished := [name for name in tuned.record.recipe.members if name not in score.members]:
        say(f"Left out of the vote, since not every fold is trained: {', '.join(unfinished)}")
    if score.tuned_for != tuned.record.tuned_for:
        say("The vote is fitted on the run's own folds, since not every member has taken those that leave sources out")
    rows: list[list[object]] = [[name, member.weight, member.score] for name, member in score.members.items()]
    rows += [["equal weights", None, score.equal_weights], ["tuned vote", None, score.final_score]]
    show_table(["member", "weight", score.metric], rows)
    if step := score.optuna:
        say(f"\nOptuna moved {step.moved:.1%} of the weight ({step.trials} trials; {step.share_taken:.0%} of its step)")
    show_thresholds(score.thresholds)
    counts_every_view = score.metric == "robust_auc" and score.views == "degraded"
    show_final(score, "cross-fitted" if counts_every_view else f"cross-fitted, on {score.views} views")
    for line in beside_final(score):
        say(line)
    show_calibration(score.calibration)
    say(f"The vote has {score.parameters:,} parameters")
