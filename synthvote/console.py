"""What the stages print."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tqdm import tqdm

from folds.messages import some

if TYPE_CHECKING:
    from models.settings import ResolvedMember
    from submissions.reliability import OperatingPoint, Reliability
    from submissions.scorecard import Headline, Scorecard
    from synthvote.voting.records import Estimate, Expected, RunScore


def say(text: str) -> None:
    with tqdm.external_write_mode():  # above the line of progress
        print(text, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Text to the left, numbers to the right."""
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligns = ["<" if isinstance(value, str) else ">" for value in rows[0]]
    lines = ("  ".join(f"{c:{a}{w}}" for c, a, w in zip(line, aligns, widths, strict=True)).rstrip() for line in cells)
    say("\n" + "\n".join(f"  {line}" for line in lines))


def describe_member(name: str, settings: "ResolvedMember", missing: int) -> None:
    todo = f"{missing} fold{'s' * (missing > 1)} to train" if missing else "already trained"
    say(f"Member {name}: {_settings(settings)}; {todo}")


def show_plan(title: str, members: Sequence[tuple[str, "ResolvedMember", float]]) -> None:
    say(f"\n{title}:")
    for name, settings, seconds in members:
        say(f"  {name}: {_settings(settings)}; about {duration(seconds)}")


def show_conditions(score: "Scorecard") -> None:
    rows = [[name, part.auc, part.accuracy, part.rows] for name, part in score.conditions.items()]
    show_table(["condition", "AUC", "accuracy", "rows"], rows)


def show_final(score: "Headline", basis: str) -> None:
    low, high = score.interval
    say(f"\nfinal_score {score.final_score:.4f} ({score.metric}, {basis}; 95% interval {low:.4f} to {high:.4f})")


def forecast_line(expected: "Expected") -> str:
    return f"expected {_estimate(expected)} {expected.metric}: {expected.basis}"


def beside_final(score: "RunScore") -> list[str]:
    """What `final_score` does not tell by itself."""
    lines = []
    if score.final_score_is == "equalised":
        lines.append(f"That is on equalised images. On the images as given, it is {_estimate(score.as_given)}")
    if score.seen and score.unseen:
        members = score.unseen.members
        whose = f", by {some(members)}" if members != list(score.members) else ""
        lines.append(
            f"Sources seen in training: {_estimate(score.seen)}; unseen: {_estimate(score.unseen)}{whose}. "
            "Sources from elsewhere may be harder still"
        )
    if score.tuned_for in ("new_sources", "validation"):
        rows = "left-out sources" if score.tuned_for == "new_sources" else "the validation images"
        lines.append(f"The vote, its calibration and its thresholds are fitted and measured on {rows}")
    if unknown := score.unknown:
        lines.append(
            f"With --unknown, {unknown.new_called_unknown:.0%} of a left-out generator's images are called unknown, "
            f"and {unknown.known_called_unknown:.0%} of the others (AUC {unknown.auc:.3f})"
        )
    if blend := score.with_guests:
        weights = (f"{name} {part.score:.4f} (weight {part.weight:.2f})" for name, part in blend.members.items())
        lines.append(f"With added predictions, on clean views only: {_estimate(blend)}; {', '.join(weights)}")
    return lines


def show_calibration(calibration: "Reliability") -> None:
    say(f"Calibration: ECE {calibration.ece:.4f}, Brier score {calibration.brier:.4f}")


def show_thresholds(points: "dict[str, OperatingPoint] | None") -> None:
    if points:
        rows = [[name, f"{at.threshold:.4g}", at.fpr, at.fnr, at.accuracy, at.f1] for name, at in points.items()]
        show_table(["--threshold", "P(AI) above", "false positives", "false negatives", "accuracy", "F1"], rows)


def _estimate(estimate: "Estimate") -> str:
    low, high = estimate.interval
    return f"{estimate.score:.4f} ({low:.4f} to {high:.4f})"


def _settings(settings: "ResolvedMember") -> str:
    mode = {0: "frozen", "all": "fine-tuned"}.get(settings.trainable, f"trainable depth {settings.trainable}")
    work = f"epochs {settings.epochs}" if settings.trainable else f"simulated views {settings.train_views}"
    if settings.learning_curve:
        work = "simulated views while they pay" if settings.train_views else "simulated views of a sample"
    text = f"{settings.backbone} at {settings.size} px, {mode}, {work}"
    return text if settings.pretrained else f"{text}, random weights"


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
