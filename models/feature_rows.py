"""The rows that a frozen member's heads train on: which square each shows, and what it is taught.

First come the validation views, once for each test-time square and flip. A view that validates its own fold trains the
others. Then come the simulated views, which MixUp blends with another image's. They come in rounds of one for each
image. Under a learning curve, each round starts with the same sample of the images.
"""

import numpy as np

from augment.mixup import blend
from augment.names import AS_GIVEN, CLEAN
from augment.views import mirror
from models.dataset import TrainingSet
from models.pixels import Preprocessing
from models.settings import ResolvedMember

LARGEST_SAMPLE = 300


def count_rows(data: TrainingSet, settings: ResolvedMember) -> int:
    """At most: a learning curve may stop sooner."""
    simulated = max(len(data.images) * settings.train_views, _sample_size(data, settings))
    return len(data.view_images) * settings.showings + simulated


def _sample_size(data: TrainingSet, settings: ResolvedMember) -> int:
    return min(len(data.images) // 3, LARGEST_SAMPLE) if settings.learning_curve else 0


class FeatureRows:
    """Row r shows `shares[r]` of the image `images[r]`, and the rest of `partners[r]`."""

    def __init__(self, data: TrainingSet, settings: ResolvedMember) -> None:
        self.data = data
        self.settings = settings
        conditions = np.repeat(data.view_conditions, settings.showings)
        self.first_simulated = len(conditions)
        self.order = self._shuffle(draw=0)[0] if settings.learning_curve else np.arange(len(data.images))
        self.sample = self.order[: _sample_size(data, settings)]
        simulated = np.resize(self.order, count_rows(data, settings) - self.first_simulated)
        self.images = np.concatenate([np.repeat(data.view_images, settings.showings), simulated])

        self.partners = self.images.copy()
        self.shares = np.ones(len(self))
        if settings.mixup:
            self._choose_blends()

        self.is_clean = np.append(conditions == CLEAN, np.full(len(simulated), False))
        # Nothing trains on views that are as given: how hard a blur hit them still shows their first size.
        self.is_trainable = np.append(~np.char.startswith(conditions, AS_GIVEN), np.full(len(simulated), True))

    def __len__(self) -> int:
        return len(self.images)

    def end_of_round(self, rounds: int) -> int:
        """The number of rows once every image has this many simulated views."""
        return self.first_simulated + rounds * len(self.order)

    def end_of_sample(self, rounds: int) -> int:
        """And once the sample has one more, if the settings allow that."""
        return min(len(self), self.end_of_round(rounds) + len(self.sample))

    def within(self, images: np.ndarray) -> np.ndarray:
        """From a mask of images, a mask of the trainable rows that show no other. A blend needs both its parents."""
        return images[self.images] & images[self.partners] & self.is_trainable

    def of_views(self, views: np.ndarray) -> np.ndarray:
        """The rows of these validation views, as (view, showing)."""
        return views[:, None] * self.settings.showings + np.arange(self.settings.showings)

    def targets_and_weights(self, emphasis: np.ndarray | float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each parent teaches its class in proportion to its share of the pixels and its own weight."""
        data, image_weights = self.data, self.data.weights * emphasis
        own = self.shares * image_weights[self.images]
        partners = (1 - self.shares) * image_weights[self.partners]
        weights = own + partners
        own_part = np.divide(own, weights, out=np.ones(len(self)), where=weights > 0)[:, None]
        targets = own_part * data.targets[self.images] + (1 - own_part) * data.targets[self.partners]
        return targets.astype(np.float32), weights

    def smoothing(self) -> np.ndarray:
        """Under the squared loss, the same smoothing for every row would only rescale the head.

        So there it goes to the degraded views alone, which may have lost their generator's traces.
        """
        is_exempt = self.is_clean & (self.settings.loss == "squared")
        return np.where(is_exempt, 0, self.settings.label_smoothing)

    def squares_from(self, row: int) -> list[np.ndarray]:
        """This row's square, and those of the later rows that show the same view."""
        if row >= self.first_simulated:
            return [self._simulated(row)]
        view, showing = divmod(row, self.settings.showings)
        [(image, condition)] = self.data.views([view])
        preprocessing = Preprocessing.testing(self.settings)
        squares = self.data.images.for_testing(image, [condition], [preprocessing])[0][preprocessing]
        both = [*squares, *mirror(squares)] if self.settings.validated_flips else list(squares)
        return both[showing:]

    def _simulated(self, row: int) -> np.ndarray:
        images = self.data.images
        draw = (row - self.first_simulated) // len(images), 0
        [square] = images.for_training(int(self.images[row]), self.settings, draw)
        if self.shares[row] == 1:
            return square
        [other] = images.for_training(int(self.partners[row]), self.settings, draw)
        return blend(square, other, self.shares[row])

    def _choose_blends(self) -> None:
        """An image's partner is its neighbour in a shuffle that follows the pixels, and knows no labels or folds.

        So one more image changes only one other's blend, and the rest are found in the feature store.
        """
        for draw, start in enumerate(range(self.first_simulated, len(self), len(self.order))):
            rows = slice(start, start + len(self.order))
            shuffle, shares = self._shuffle(draw)
            partners = np.empty_like(shuffle)
            if self.settings.learning_curve:  # the sample blends within itself, and so leaves the others to judge it
                partners[self.order] = np.roll(self.order, draw + 1)
            else:
                partners[shuffle] = np.roll(shuffle, 1)
            self.partners[rows] = partners[self.images[rows]]
            self.shares[rows] = np.maximum(shares, 1 - shares)[self.images[rows]]

    def _shuffle(self, draw: int) -> tuple[np.ndarray, np.ndarray]:
        """An order of the images, and each image's share of its blend."""
        images, alpha = self.data.images, self.settings.mixup
        rngs = (images.rng("mixup", image, draw) for image in range(len(images)))
        places, shares = np.array([(rng.random(), rng.beta(alpha, alpha) if alpha else 1) for rng in rngs]).T
        return np.argsort(places, kind="stable"), shares
