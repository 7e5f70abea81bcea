"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from folds.manifest import Hints
    from synthvote.run_folder import RunFolder

METRIC_NAMES = "robust_auc, auc, accuracy, balanced_accuracy, f1 or log_loss"

Data = Annotated[Path, Argument(metavar="DATA", help="Folders of images, a table of labels, shards or an archive.")]
Run = Annotated[Path, Option("--run", metavar="DIR", help="The run folder.")]
Recipe = Annotated[
    str | None,
    Option(metavar="NAME|FILE", help="quick, default, large-images, gpu, a published recipe, or a TOML file."),
]
Budget = Annotated[str | None, Option(metavar="TIME", help="Make the best use of this time, as in 90s, 20m or 2h.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any recipe key; repeatable.")]
Folds = Annotated[int | None, Option(min=2, metavar="K", help="Number of folds.  [default: 5]")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Seed of folds, views and training.  [default: 0]")]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="Rows with one value in this column share a fold; or none.")
]
AiClass = Annotated[str | None, Option(metavar="LABEL", help="Which of two classes is AI, if their names do not say.")]
Task = Annotated[
    Literal["detection", "attribution"] | None,
    Option(help="Real against AI, or which generator.  [default: as the labels say]"),
]
Backbones = Annotated[
    list[str] | None,
    Option(
        "--backbone", metavar="NAME", help="A member, a family, an encoder such as siglip2, or a timm name; repeatable."
    ),
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")]
Metric = Annotated[str | None, Option(metavar="NAME", help=f"What final_score measures: {METRIC_NAMES}.")]
Views = Annotated[
    Literal["degraded", "clean"] | None, Option(help="What the test images are like.  [default: degraded]")
]
Like = Annotated[Path | None, Option(metavar="SAMPLE", help="Copy this sample submission's columns, ids and order.")]
Values = Annotated[Literal["labels", "probabilities"] | None, Option(help="Default: what the run's metric takes.")]
Fast = Annotated[
    bool, Option("--fast", help="Take the speed-ups that cost about a point of score at most; prints the cost.")
]
Guests = Annotated[bool, Option("--with-guests/--without-guests", help="Blend in predictions from `add`.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]
Images = Annotated[Path, Argument(metavar="IMAGES", help="A folder, a table of paths, shards, a zip, or one image.")]
Saved = Annotated[
    Path, Argument(metavar="PREDICTIONS", help="A .json or .csv submission, or evaluate's predictions.csv.")
]
Solution = Annotated[
    Path | None,
    Argument(metavar="[SOLUTION]", help="A table of ids and labels, or labelled folders; predictions.csv needs none."),
]
Split = Annotated[
    Literal["images", "generators"] | None, Option(help="What the folds hold out, in detection.  [default: images]")
]
KeepShortcuts = Annotated[
    bool, Option("--keep-shortcuts", help="Do not equalise size and JPEG history; for a test set that shares them.")
]
MeasureUnknown = Annotated[bool, Option("--unknown", help="Measure the answer 'unknown' by leaving generators out.")]
Fpr = Annotated[
    float | None,
    Option(min=1e-6, max=0.999, metavar="RATE", help="False positives at --threshold fpr.  [default: 0.05]"),
]
Threshold = Annotated[
    str | None, Option(metavar="P|NAME", help="Write labels, AI above this: a number, best, fpr or unseen.")
]
Extra = Annotated[
    list[Path] | None, Option(metavar="DATA", help="More labelled images, trained on and never validated; repeatable.")
]
Validation = Annotated[
    Path | None,
    Option(metavar="DATA", help="Labelled images like the test's; they are trained on and decide the vote."),
]
Adapt = Annotated[
    bool, Option("--adapt", help="Self-train on the test images, if that helps on left-out sources. Check the rules.")
]
Shares = Annotated[
    str | None, Option(metavar="equal|LABEL=N,...", help="Make the answers match the test set's known class shares.")
]
Calibration = Annotated[Path | None, Option(metavar="FILE", help="Apply what `synthvote calibrate` wrote.")]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name the path, id, label, generator, fold or split column; also label=folders and ROLE=none.",
    ),
]
RealClass = Annotated[
    list[str] | None, Option("--real-class", metavar="NAME", help="Tell these from all other classes, as real from AI.")
]
OnUnreadable = Annotated[
    Literal["stop", "skip", "prior"],
    Option(help="What to do with images that cannot be read; prior gives a submission's row the class shares."),
]
Skipping = Annotated[
    Literal["stop", "skip"], Option("--on-unreadable", help="What to do with images that cannot be read.")
]


def hints(
    columns: list[str] | None,
    real: list[str] | None = None,
    group: str | None = None,
    ai_class: str | None = None,
    task: Literal["detection", "attribution"] | None = None,
) -> "Hints":
    from folds.manifest import ROLES, Hints

    named = {role.strip().lower(): name.strip() for role, _, name in (text.partition("=") for text in columns or [])}
    if not named.keys() <= set(ROLES) or "" in named.values():
        raise BadParameter(f"write ROLE=NAME, where ROLE is one of {', '.join(ROLES)}", param_hint="--column")
    return Hints(group, ai_class, real or [], named, task)


def run_folder(path: Path) -> "RunFolder":
    from synthvote.export.archive import open_run

    return open_run(path)
