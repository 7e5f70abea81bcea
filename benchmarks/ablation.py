"""What each technique is worth: the out-of-fold score with one thing changed, and a paired interval on the change.

python benchmarks/ablation.py DATA --member frozen --size 96 --work DIR
python benchmarks/ablation.py --vote RUN
"""

import argparse
from pathlib import Path

from commands import new_folder, synthvote

from ensemble.tuning import tune
from submissions.intervals import difference_interval
from submissions.metrics import Metric, Predictions, find_metric
from synthvote.run_folder import RunFolder
from synthvote.voting.tuned import complete_members
from synthvote.voting.validation import out_of_fold

# Per kind of member: its recipe keys, and the changes to try.
MEMBERS = {
    "frozen": (
        'backbone = "convnext_tiny.fb_in22k_ft_in1k"\ndepth = 3\ntrain_views = 2\nmixup = 0\nvalidate_flips = false',
        ["train_views = 0", "mixup = 0.2", 'pooling = "last"', "inner = false", 'loss = "cross_entropy"'],
    ),
    "fine-tuned": (
        'backbone = "efficientnet_b0.ra_in1k"\ntrainable = "all"\ncorrelations = false\nlr = 1e-3\nepochs = 4',
        ["simulator.probability = 0", "mixup = 0", "label_smoothing = 0", 'pooling = "last"', "validate_flips = false"],
    ),
}


def ablate(data: Path, kind: str, size: int, group: str, work: Path) -> None:
    """Every variant is a member of one run, so all share their folds and validation views."""
    keys, changes = MEMBERS[kind]
    tables = [f"[members.m{number}]\n{change}" for number, change in enumerate(["", *changes])]
    backbone, shared = keys.split("\n", 1)
    work.mkdir(parents=True)
    recipe = "\n".join([f"folds = 3\nsize = {size}", shared, *(f"{table}\n{backbone}" for table in tables)])
    (work / "ablation.toml").write_text(recipe)
    synthvote("train", data, "--run", work / "run", "--recipe", work / "ablation.toml", "--group", group)
    run = RunFolder(work / "run")
    metric = find_metric(run.record().recipe.metric)
    base, *variants = tune(out_of_fold(run, complete_members(run)), metric, trials=0).members
    compare(metric, (kind, base), dict(zip(changes, variants, strict=True)))


def ablate_vote(run: RunFolder) -> None:
    """Every member votes on every fold here, so that only the weights differ."""
    metric = find_metric(run.record().recipe.metric)
    tuned = tune(out_of_fold(run, complete_members(run)), metric)
    compare(metric, ("tuned weights", tuned.tuned), {"equal weights": tuned.equal})


def compare(metric: Metric, base: tuple[str, Predictions], variants: dict[str, Predictions]) -> None:
    print(f"| | {metric.name} | Change |\n|---|---|---|\n| {base[0]} | {metric(base[1]):.4f} | |")
    for name, rows in variants.items():
        change, (low, high) = metric(rows) - metric(base[1]), difference_interval(rows, base[1], metric, seed=0)
        print(f"| {name} | {metric(rows):.4f} | {change:+.4f} ({low:+.4f} to {high:+.4f}) |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--member", choices=MEMBERS, default="frozen")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--group", default="")
    parser.add_argument("--work", type=new_folder, help="a new folder for the run")
    parser.add_argument("--vote", type=Path, help="compare this run's tuned weights with equal ones")
    options = parser.parse_args()
    if options.vote:
        ablate_vote(RunFolder(options.vote))
    elif options.data and options.work:
        ablate(options.data, options.member, options.size, options.group, options.work)
    else:
        parser.error("give DATA and --work, or --vote")


if __name__ == "__main__":
    main()
