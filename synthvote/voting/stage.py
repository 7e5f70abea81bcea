"""The tune stage: from saved out-of-fold logits to `ensemble.json` and `score.json`. It runs no model."""

from submissions.metrics import find_metric
from synthvote.console import say, show_beside_final, show_calibration, show_final, show_table, show_thresholds
from synthvote.run_folder import RunFolder
from synthvote.settings import RecipeTable
from synthvote.voting.tuned import retune


def tune(
    run: RunFolder, metric: str | None = None, views: str | None = None, fpr: float | None = None, force: bool = False
) -> None:
    """A metric, views or false-positive rate given here become the run's own. `force` tunes a current vote anew."""
    run.refuse_bundle()
    changes: RecipeTable = {"metric": metric and find_metric(metric, run.classes().detection).name, "views": views}
    changes["false_positive_rate"] = fpr
    tuned = retune(run, {key: value for key, value in changes.items() if value}, force)
    score = tuned.score
    if unfinished := [name for name in tuned.record.recipe.members if name not in score["members"]]:
        say(f"Left out of the vote, since not every fold is trained: {', '.join(unfinished)}")
    rows = [[name, member["weight"], member["score"]] for name, member in score["members"].items()]
    rows += [["equal weights", None, score["equal_weights"]], ["tuned vote", None, score["final_score"]]]
    show_table(["member", "weight", score["metric"]], rows)
    show_thresholds(score.get("thresholds", {}))
    every_view = score["metric"] == "robust_auc" and score["views"] == "degraded"
    show_final(score, "cross-fitted" if every_view else f"cross-fitted, on {score['views']} views")
    show_beside_final(score)
    show_calibration(score)
    say(f"The vote has {score['parameters']:,} parameters")
    say(f"Scores are in {run.score_file}")
