"""A frozen member's table of features: one pass of its trunk, for all folds."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from folds import progress
from folds.images.workers import in_batches, prepare
from models.device import Device
from models.feature_rows import FeatureRows

# From squares to a row of float16 features for each.
Embed = Callable[[Sequence[np.ndarray]], np.ndarray]


class FeatureTable:
    """Holds as many of the first rows as there was room for. The rest are computed again whenever they are read."""

    def __init__(self, rows: FeatureRows, width: int, embed: Embed, device: Device) -> None:
        self.rows = rows
        self.width = width
        self.embed = embed
        self.device = device
        self.use(np.empty((0, width), np.float16))

    def extract(self, start: int, stop: int, title: str) -> Iterator[np.ndarray]:
        """These rows, in blocks. The ranks of a team take turns at them, and all get every block."""
        team, batches = self.device.team, self._batches(start, stop)
        own_batches = batches[team.rank :: team.size]
        own_squares = prepare(self.rows.squares_from, own_batches, self.device.batches_ahead, self.rows.data.side)
        with progress.step(title, stop - start) as step:
            for turn in in_batches(batches, team.size):
                squares = [square for view in next(own_squares, []) for square in view]
                blocks = team.gather(self.embed(squares) if squares else np.empty(0))
                for batch, block in zip(turn, blocks, strict=False):
                    yield block[: stop - batch[0]]
                    step.update(len(block))

    def use(self, table: np.ndarray) -> None:
        """Read from this filled table. A head's step is quicker than a copy to the GPU, so it goes there whole."""
        self.table = table
        self.on_gpu = torch.from_numpy(table).to(self.device.target) if self.device.can_hold(table.nbytes) else None

    def __getitem__(self, rows: np.ndarray) -> torch.Tensor:
        """In float32, on the device."""
        is_held = rows < len(self.table)
        if is_held.all() and self.on_gpu is not None:
            return self.on_gpu[self.device.upload([rows])[0]].float()
        if is_held.all():
            return self.device.upload(self.table[rows]).float()
        [views] = prepare(self.rows.squares_from, [rows[~is_held].tolist()], ahead=0)
        features = np.empty((len(rows), self.width), np.float16)
        features[is_held] = self.table[rows[is_held]]
        features[~is_held] = self.embed([squares[0] for squares in views])
        return self.device.upload(features).float()

    def _batches(self, start: int, stop: int) -> list[Sequence[int]]:
        """Each lists the first row of some views. A validation view is degraded once for all its rows."""
        showings, first_simulated = self.rows.settings.showings, self.rows.first_simulated
        size = self.device.team.broadcast(self.device.batch_size(self.rows.settings.size))  # ranks may differ in cores
        validation = in_batches(range(start, min(first_simulated, stop), showings), max(1, size // showings))
        return validation + in_batches(range(max(start, first_simulated), stop), size)
