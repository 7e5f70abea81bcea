"""Batched logits. Pixels are decoded once for all members, and a trunk runs once for all its folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from tqdm import tqdm

from augment.views import View, flip_views
from models.detector import Top, Trunk
from models.device import Device
from models.pixels import Images, in_batches, prepare
from models.settings import MemberSettings


@dataclass(frozen=True)
class Member:
    settings: MemberSettings
    trunk: Trunk
    tops: list[Top]

    @property
    def shown(self) -> tuple[View, int]:
        """Members that agree on this share their pixels."""
        return self.settings.view, int(self.settings.size)

    @torch.inference_mode()
    def logits(self, images: Sequence[list[np.ndarray]], device: Device) -> np.ndarray:
        """The mean over each image's squares, their flips and the folds."""
        parts, squares = [], [square for image in images for square in image]
        for batch in in_batches(squares, device.batch_size(int(self.settings.size))):
            with device.autocast():
                handovers = map(self.trunk, flip_views(to_device(batch, device), self.settings.flip))
                parts.append(torch.stack([top(*handover) for handover in handovers for top in self.tops]).mean(0))
        return torch.cat(parts).unflatten(0, (len(images), -1)).mean(1).cpu().numpy()


def to_device(squares: Sequence[np.ndarray], device: Device) -> torch.Tensor:
    return torch.from_numpy(np.stack(squares)).to(device.target).float()


def member_logits(
    members: Sequence[Member], images: Images, views: Sequence[tuple[int, str]], device: Device, title: str
) -> np.ndarray:
    """Logits of (member, view, class), for views given as (image, condition)."""
    ways = {member.shown for member in members}

    def squares(view: tuple[int, str]) -> dict[tuple[View, int], list[np.ndarray]]:
        image = images.under(*view)
        return {(way, size): way.for_testing(image, size) for way, size in ways}

    parts, batches = [], in_batches(views, device.batch_size(min(size for _, size in ways)))
    with tqdm(total=len(views), desc=title, unit="image", leave=False) as bar:
        for batch in prepare(squares, batches, ahead=not device.is_cpu):
            parts.append([member.logits([view[member.shown] for view in batch], device) for member in members])
            bar.update(len(batch))
    return np.concatenate(parts, 1)
