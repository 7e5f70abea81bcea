"""Thumbnails of training images. One whose file has moved keeps the picture that the last report had of it."""

import base64
import contextlib
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image

from folds.images.decode import decode
from synthvote.record import RunRecord
from synthvote.run_folder import RunFolder

SIDE = 144
DATA_URL = "data:image/jpeg;base64,"


class Pictures:
    """`earlier` has the last report's pictures by path. `gone` collects the paths whose files could not be read."""

    def __init__(self, run: RunFolder, record: RunRecord) -> None:
        self.table = run.folds(record)
        self.paths = self.table["path"].tolist()
        self.files = run.image_files(record)
        parser = _PictureParser()
        with contextlib.suppress(OSError):  # there is no report yet
            parser.feed((run.path / "report.html").read_text("utf-8", errors="replace"))
        self.earlier = parser.pictures
        self.gone: set[str] = set()

    def of(self, image: int) -> str:
        """A data URL for this row of folds.csv, or a blank."""
        try:
            return thumbnail(decode(self.files[image]))
        except OSError:
            self.gone.add(self.paths[image])
            return self.earlier.get(self.paths[image], "")


class _PictureParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pictures: dict[str, str] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        path, picture = dict(attrs).get("alt"), dict(attrs).get("src")
        if tag == "img" and path and picture and picture.startswith(DATA_URL):
            self.pictures[path] = picture


def thumbnail(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((SIDE, SIDE))
    image.save(saved := io.BytesIO(), "JPEG", quality=85)
    return DATA_URL + base64.b64encode(saved.getvalue()).decode()
