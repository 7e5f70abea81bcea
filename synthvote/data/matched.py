"""A matched copy of a data set: one size, one format, no metadata, neutral names and equally large classes."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from folds import progress
from folds.audit.shortcuts import DIMENSIONS, JPEG_HISTORY
from folds.images.decode import with_pixels
from folds.images.workers import in_batches, prepare
from folds.manifest import Hints
from models.device import choose_device
from models.probe import Probe
from synthvote.console import say
from synthvote.data import reading
from synthvote.data.account import give_account
from synthvote.data.equalising import choose_equaliser
from synthvote.data.reserve import reserved_rows
from synthvote.files import staged
from synthvote.recipe import first_member


def write_matched_copy(data: Path, output: Path, hints: Hints, seed: int, recipe: str) -> None:
    if output.exists():
        raise FileExistsError(f"{output} exists; name a new folder")
    member = first_member(recipe)
    dataset = reading.training_set(data, hints, any_order=True)
    if output.resolve().is_relative_to(dataset.source.resolve()):
        raise ValueError(f"{output} lies in {dataset.source}, where it would be read as a class; name another folder")
    give_account(dataset)
    reserved = reserved_rows(dataset.rows)
    rows = dataset.rows.drop(reserved.index).sample(frac=1, random_state=seed)
    each = int(rows["label"].value_counts().reindex(dataset.classes.labels, fill_value=0).min())
    if not each:
        raise ValueError(f"a whole class of {data} belongs to the evaluation-only set {reserved.iloc[0]}")
    # Generators take turns, so that the small ones are not the ones cut.
    turns = rows.groupby(["label", "generator"]).cumcount().sort_values(kind="stable")
    rows = rows.loc[turns.index].groupby("label").head(each).sample(frac=1, random_state=seed + 1)
    equaliser = choose_equaliser(rows, DIMENSIONS | JPEG_HISTORY, lambda side: Probe(member, side, choose_device()))
    paths = [f"images/{number:07}.{'jpg' if equaliser.quality else 'png'}" for number in range(len(rows))]

    with staged(output) as draft:

        def write(job: tuple[Path, str]) -> None:
            def save(image: np.ndarray) -> None:
                Image.fromarray(equaliser.square(image)).save(draft / job[1], quality=equaliser.quality)

            with_pixels(job[0], save)

        (draft / "images").mkdir(parents=True)
        batches = in_batches(list(zip(rows["file"], paths, strict=True)), 64)
        with progress.step("writing", len(rows)) as step:
            for written in prepare(write, batches, ahead=1):
                step.update(len(written))
        table = pd.DataFrame({"path": paths}, rows.index).join(rows[["label", "generator", "group"]])
        if dataset.classes.names != dataset.classes.labels:
            table["class_name"] = table["label"].map(
                dict(zip(dataset.classes.labels, dataset.classes.names, strict=True))
            )
        (draft / "labels.csv").write_text(table.assign(original=rows["path"]).to_csv(index=False), "utf-8")
    say(f"Wrote {output}: {each:,} images of each class, {equaliser}")
    if len(reserved):
        say(f"{len(reserved):,} evaluation-only images are left out")
