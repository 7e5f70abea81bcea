"""The rows that a frozen member's heads train on: which square each shows, and what it is taught.

First come the validation views, once for each test-time square and flip. A view that validates its own fold trains the
others. Then come the simulated views, which MixUp blends with another image's.
"""

import numpy as np

from augment.mixup import blend
from augment.names import AS_GIVEN, CLEAN
from augment.views import mirror
from models.dataset import TrainingSet
from models.pixels import Preprocessing
from models.settings import ResolvedMember


def count_rows(data: TrainingSet, settings: ResolvedMember) -> int:
    return len(data.view_images) * settings.showings + len(data.images) * settings.train_views


class FeatureRows:
    """Row r shows `shares[r]` of the image `images[r]`, and the rest of `partners[r]`."""

    def __init__(self, data: TrainingSet, settings: ResolvedMember) -> None:
        self.data = data
        self.settings = settings
        conditions = np.repeat(data.view_conditions, settings.showings)
        self.first_simulated = len(conditions)
        simulated = np.tile(np.arange(len(data.images)), settings.train_views)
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
        images, alpha = self.data.images, self.settings.mixup
        for draw in range(self.settings.train_views):
            rngs = (images.rng("mixup", image, draw) for image in range(len(images)))
            places, shares = np.array([(rng.random(), rng.beta(alpha, alpha)) for rng in rngs]).T
            shuffle = np.argsort(places, kind="stable")
            rows = self.first_simulated + draw * len(images) + shuffle
            self.partners[rows] = np.roll(shuffle, 1)
            self.shares[rows] = np.maximum(shares, 1 - shares)[shuffle]
