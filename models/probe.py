"""A quick look, with no training loop, at how well a frozen backbone tells two classes apart."""

from collections.abc import Sequence

import numpy as np
import torch

from augment.operations import resize
from models.detector import build_detector
from models.device import Device
from models.inference import Batcher
from models.members import resolve
from models.settings import MemberSettings

LARGEST_SIZE = 160
FOLDS = 10
BACKBONE_KEYS = {"backbone", "pretrained", "weights", "mean", "std", "depth", "correlations", "inner", "scale"}


class Probe:
    """From a member's backbone, for images of about this side."""

    def __init__(self, member: MemberSettings, side: int, device: Device) -> None:
        backbone = member.model_dump(include=BACKBONE_KEYS)
        frozen = MemberSettings(**backbone, max_size=min(member.max_size, LARGEST_SIZE))
        settings = resolve(frozen, images=1, side=side, detection=True)
        torch.manual_seed(0)
        self.size, self.trunk = settings.size, device.place_frozen(build_detector(settings, 2, download=True)[0])
        self.batcher = Batcher(device, self.size)

    def show(self, image: np.ndarray) -> np.ndarray:
        return resize(image, self.size, self.size)

    def scores(self, squares: Sequence[np.ndarray], is_first: np.ndarray) -> np.ndarray:
        """Each square's leaning to the first class, by a ridge regression that never saw it."""
        features = self.batcher(lambda pixels: torch.cat(self.trunk(pixels)[1], 1), squares).cpu().numpy()
        features = (features - features.mean(0)) / (features.std(0) + 1e-6)
        likeness, scores = features @ features.T / features.shape[1], np.empty(len(squares))
        folds = np.argsort(np.argsort(is_first, kind="stable")) % FOLDS  # dealt round within each class
        for held in (folds == fold for fold in range(FOLDS)):
            known = likeness[np.ix_(~held, ~held)] + 0.3 * np.eye((~held).sum())
            scores[held] = likeness[np.ix_(held, ~held)] @ np.linalg.solve(known, is_first[~held] - is_first.mean())
        return scores
