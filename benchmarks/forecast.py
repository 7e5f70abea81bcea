"""Why out-of-fold accuracy differs from a submission's, measured on held-out parts of the training set alone.

python benchmarks/forecast.py DATA --run RUN

RUN is a finished run of frozen members on DATA, so its features come from the store. Each of its folds is held out in
turn, and the rest is cross-validated anew. The members' logits are summed, so that no tuning takes part.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from augment.names import CLEAN
from folds.splitting.names import OWN_FOLDS
from folds.splitting.splits import assign_folds
from models.dataset import Split, TrainingSet
from models.feature_member import FeatureMember
from synthvote.run_folder import RunFolder
from synthvote.training.request import Request
from synthvote.training.stage import Job, start_job
from synthvote.weights import read_trunk


def inner_split(data: TrainingSet, held_out: np.ndarray) -> Split:
    folds = np.full(len(held_out), -1)
    rest = ~held_out
    folds[rest] = assign_folds(data.labels[rest], [""] * rest.sum(), data.groups[rest], data.folds, seed=0)
    split = Split.by_fold(OWN_FOLDS, folds, validated=rest)
    return replace(split, trained=split.trained & rest)


@torch.no_grad()
def member_logits(job: Job, name: str, splits: list[Split], views: np.ndarray) -> np.ndarray:
    """As (held-out part, inner fold, view, flip, class)."""
    member, store = job.training(name).member, job.store
    assert isinstance(member, FeatureMember) and store
    member.trunk_digest = read_trunk(job.run, name).digest
    member.use_store(store)
    member.prepare(job.data, lambda *shape: np.empty(shape, np.float16))
    rows = member.features.rows.of_views(views)
    features = member.features[rows.ravel()]
    tops = [member.fit(job.data, split, fold).top for split in splits for fold in range(len(split))]
    return np.array([top.classify(features).numpy() for top in tops]).reshape(
        len(splits), len(splits[0]), *rows.shape, -1
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--run", type=Path, required=True)
    options = parser.parse_args()
    job = start_job(RunFolder(options.run), Request(options.data, device="cpu"), lambda plan: None)
    data, parts = job.data, job.data.splits[0].scored
    splits = [inner_split(data, held_out) for held_out in parts]
    views = np.flatnonzero(data.view_conditions != CLEAN)
    images = data.view_images[views]
    logits = np.sum([member_logits(job, name, splits, views) for name in job.plan.members], 0)

    accuracies = defaultdict(list)
    for split, held_out, by_fold in zip(splits, parts[:, images], logits, strict=True):
        truth, flipped = data.labels[images], by_fold.mean(2)
        accuracies["Out-of-fold, without flips"].append((by_fold[:, :, 0].argmax(-1) == truth)[split.scored[:, images]])
        accuracies["Out-of-fold, with flips"].append((flipped.argmax(-1) == truth)[split.scored[:, images]])
        accuracies["Held out, one fold's heads"].append((flipped.argmax(-1) == truth)[:, held_out].ravel())
        accuracies["Held out, all folds' heads"].append((flipped.mean(0).argmax(-1) == truth)[held_out])
    print("| Scored | Accuracy |\n|---|---|")
    for way, right in accuracies.items():
        print(f"| {way} | {np.concatenate(right).mean():.4f} |")


if __name__ == "__main__":
    main()
