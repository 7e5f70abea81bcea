"""What `synthvote.load` returns: images in any form in, a table out."""

import io
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from folds.images.decode import Source
from folds.messages import legible
from synthvote.data import reading
from synthvote.inference.engine import Engine
from synthvote.inference.explanation import explanation_of
from synthvote.inference.fast import FastPlan
from synthvote.inference.tables import answer_table
from synthvote.inference.unlike import marks

Given = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class Predictor:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def __str__(self) -> str:
        return str(self.engine)

    @property
    def fast(self) -> FastPlan | None:
        """If it was loaded with `fast`: which speed-ups are taken, and what they cost."""
        return self.engine.fast

    def predict(self, images: Given | Iterable[Given], explain: bool = False) -> pd.DataFrame:
        """Score a folder, table, archive or file; bytes, a Pillow image or an array; or a list of single images.

        Arrays are (height, width, RGB), or a stack of those: uint8, or fractions from 0 to 1.
        Columns: `image_path` (for an image with no file, its place in the list), `label`, `pred` (P(AI), if a class is
        real) and `p_<label>` for each class. `explain` adds each member's score and the `spread`.
        `unlike_training` comes last, if the vote has a member that can tell.
        """
        engine = self.engine
        classes = engine.classes
        names, sources = _list_images(images)
        if engine.warning:
            warnings.warn(engine.warning, stacklevel=2)
        scores = engine.score_all(sources, engine.conditions(explain))
        table = answer_table(names, engine.vote.answer(scores["probabilities"][:, 0]), classes)
        if explain:
            table = table.assign(**explanation_of(engine, scores).columns())
        if not np.isnan(unlikeness := scores["unlikeness"][:, 0]).all():
            table["unlike_training"] = marks(unlikeness)
        # Labels that were numbers or booleans come back as such, so that they equal the user's own.
        values = dict(zip(classes.labels, classes.values, strict=True))
        return table.assign(label=[values.get(label, label) for label in table["label"]])


def _list_images(images: Given | Iterable[Given]) -> tuple[list[str], list[Source]]:
    """Each image's name, and what to decode it from."""
    if isinstance(images, str | os.PathLike):
        rows = reading.images(Path(images)).rows
        return rows["path"].tolist(), rows["file"].tolist()
    if isinstance(images, io.IOBase):  # iterating would give its lines
        images = images.read()
    if isinstance(images, bytes | Image.Image) or (isinstance(images, np.ndarray) and images.ndim in (2, 3)):
        images = [images]
    sources = [Path(image) if isinstance(image, str | os.PathLike) else image for image in images]
    for source in sources:
        if not isinstance(source, Source):
            raise ValueError(
                f"cannot score a {type(source).__name__}; give paths, bytes, Pillow images or NumPy arrays"
            )
        if isinstance(source, Image.Image):
            source.load()  # here, since two threads must not load one file
    names = [legible(each.as_posix()) if isinstance(each, Path) else str(place) for place, each in enumerate(sources)]
    return names, sources
