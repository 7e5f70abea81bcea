"""A frozen member's features: one pass of its trunk, for all folds and epochs."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from tqdm import tqdm

from augment.names import AS_GIVEN
from augment.views import mirror
from folds.images.workers import in_batches, prepare
from models.dataset import TrainingSet
from models.detector import Trunk
from models.device import Device
from models.inference import Batcher
from models.pixels import Preprocessing
from models.settings import MemberSettings


def count_rows(data: TrainingSet, settings: MemberSettings) -> int:
    """The validation views, once for each test-time square and flip, then a frozen member's simulated views."""
    return len(data.view_images) * settings.showings + len(data.images) * int(settings.train_views) * settings.frozen


class Features:
    """`table` holds as many of the first rows as there was room for. The rest are computed whenever they are read."""

    def __init__(self, trunk: Trunk, width: int, settings: MemberSettings, data: TrainingSet, device: Device) -> None:
        self.trunk, self.settings, self.data, self.device = trunk, settings, data, device
        self.shape = count_rows(data, settings), width
        validated = np.repeat(data.view_images, settings.showings)
        self.simulated_from = len(validated)
        self.images = np.concatenate([validated, np.arange(self.shape[0] - len(validated)) % len(data.images)])
        # Nothing trains on views that are as given: how hard a blur hit them still shows their first size.
        self.trainable_rows = np.full(self.shape[0], True)
        self.trainable_rows[: len(validated)] = np.repeat(
            ~np.char.startswith(data.view_conditions, AS_GIVEN), settings.showings
        )
        self.batcher = Batcher(device, int(settings.size))
        self.use(np.empty((0, width), np.float16))

    def extract(self, start: int, stop: int, title: str, tick: Callable[[], None]) -> Iterator[np.ndarray]:
        """The rows in blocks, each made by one rank of the team. `start` must be where an earlier block ended."""
        showings, size, team = self.settings.showings, self.batcher.size, self.device.team
        views = range(start, min(self.simulated_from, stop), showings)
        batches = in_batches(views, max(1, size // showings))
        batches += in_batches(range(max(start, self.simulated_from), stop), size)
        own = prepare(self._squares_from, batches[team.rank :: team.size], self.device.batches_ahead, self.data.side)
        with tqdm(total=stop, initial=start, desc=title, unit="view", leave=False) as bar:
            for turn in in_batches(batches, team.size):
                squares = [square for part in next(own, []) for square in part]
                blocks = team.gather(self._through_trunk(squares).cpu().numpy() if squares else np.empty(0))
                for batch, block in zip(turn, blocks, strict=False):
                    yield block[: stop - batch[0]]
                    bar.update(len(block))
                tick()

    def use(self, table: np.ndarray) -> None:
        """Read from this filled table. A head's step is quicker than a copy to the GPU, so it goes there whole."""
        self.table = table
        self.resident = torch.from_numpy(table).to(self.device.target) if self.device.can_hold(table.nbytes) else None

    def __getitem__(self, rows: np.ndarray) -> torch.Tensor:
        stored = rows < len(self.table)
        if stored.all():
            if self.resident is None:
                return self.device.upload(self.table[rows]).float()
            return self.resident[self.device.upload([rows])[0]].float()
        [made] = prepare(self._squares_from, [rows[~stored].tolist()], ahead=0)
        features, mask = torch.empty(len(rows), self.shape[1], device=self.device.target), torch.from_numpy(stored)
        features[mask] = self[rows[stored]]
        features[~mask] = self._through_trunk([squares[0] for squares in made]).float()
        return features

    def _squares_from(self, row: int) -> Sequence[np.ndarray]:
        """This row's square, and those of the later rows that show the same view."""
        image, settings, data = int(self.images[row]), self.settings, self.data
        if row >= self.simulated_from:
            draw = (row - self.simulated_from) // len(data.images), 0
            return list(data.images.for_training(image, settings, draw))
        view, showing = divmod(row, settings.showings)
        [shown] = data.images.for_testing(
            image, [str(data.view_conditions[view])], [preprocessing := Preprocessing.testing(settings)]
        )
        return [*shown[preprocessing], *(mirror(shown[preprocessing]) if settings.validated_flips else [])][showing:]

    def _through_trunk(self, squares: Sequence[np.ndarray]) -> torch.Tensor:
        return self.batcher(lambda pixels: torch.cat(self.trunk(pixels)[1], 1).half(), squares)
