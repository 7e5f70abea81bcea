"""Squares in batches. An image is decoded once for all members."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from operator import itemgetter

import numpy as np
import torch

from folds.images.workers import in_batches, prepare
from models.device import Device, squares_per_piece
from models.pixels import Images, Preprocessing, Shown

# Views are prepared this many at a time, or fewer if their squares would take more bytes than this.
MOST_VIEWS, MOST_BYTES = 512, 2**27
Model = Callable[[torch.Tensor], torch.Tensor]


class Batcher:
    """Runs a model over any number of squares, in batches that fit the device."""

    def __init__(self, device: Device, side: int) -> None:
        self.device, self.size = device, device.batch_size(side)

    @torch.no_grad()
    def __call__(self, model: Model, squares: Sequence[np.ndarray]) -> torch.Tensor:
        if self.device.int8:
            return _in_pieces(model, squares)
        parts, done = [], 0
        while batch := list(squares[done : done + self.size]):
            padding = batch[:1] * (self.size - len(batch)) if self.device.fixed_batches else []
            try:
                with self.device.autocast():
                    parts.append(model(self.device.upload(batch + padding).float())[: len(batch)])
                done += len(batch)
            except torch.OutOfMemoryError:
                if self.size == 1:
                    raise
                self.size //= 2
        return torch.cat(parts)


def _in_pieces(model: Model, squares: Sequence[np.ndarray]) -> torch.Tensor:
    """Threads that each take their own squares never wait for each other, and their work stays in their core's cache.

    Rounding to int8 magnifies the least difference. So every piece is padded to one shape, whatever the batch.
    """
    size, threads = squares_per_piece(len(squares[0])), torch.get_num_threads()

    @torch.no_grad()
    def run(piece: Sequence[np.ndarray]) -> torch.Tensor:
        padded = np.stack([*piece, *[piece[0]] * (size - len(piece))])
        return model(torch.from_numpy(padded).float())[: len(piece)]

    torch.set_num_threads(1)  # new threads take this over
    try:
        with ThreadPoolExecutor(threads) as pool:
            return torch.cat(list(pool.map(run, in_batches(squares, size))))
    finally:
        torch.set_num_threads(threads)


def show_views(
    images: Images,
    views: Iterable[tuple[int, str]],
    preprocessings: Collection[Preprocessing],
    unread: dict[int, str] | None = None,
    side: int | None = None,
) -> Iterator[list[Shown]]:
    """The squares of views given as (image, condition), a few images at a time, made while the last few are scored.

    Given `unread`, an image that cannot be read is noted there, and its views are empty.
    """
    size = sum(3 * preprocessing.size**2 * preprocessing.view.test_count for preprocessing in preprocessings)
    count = min(max(1, MOST_BYTES // size), MOST_VIEWS)

    def chunks() -> Iterator[list[tuple[int, list[str]]]]:
        chunk, filled = [], 0
        for row, same in groupby(views, itemgetter(0)):
            chunk.append((row, [condition for _, condition in same]))
            if (filled := filled + len(chunk[-1][1])) >= (count - count % 64 or count):  # whole batches need no padding
                yield chunk
                chunk, filled = [], 0
        if chunk:
            yield chunk

    def show(job: tuple[int, list[str]]) -> list[Shown]:
        try:
            return images.for_testing(*job, preprocessings)
        except OSError as error:
            if unread is None:
                raise
            unread[job[0]] = str(error)
            return [{} for _ in job[1]]

    for chunk in prepare(show, chunks(), ahead=1, side=side):
        yield [shown for image in chunk for shown in image]
