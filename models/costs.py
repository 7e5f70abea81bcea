"""How long members will take on this machine, for planning a budget."""

import time
from collections import defaultdict
from dataclasses import replace

import numpy as np

from augment.names import AS_GIVEN
from augment.views import View
from models.dataset import TrainingSet
from models.device import Device
from models.feature_rows import count_rows
from models.inference import show_views
from models.members import member_class
from models.pixels import Preprocessing, seeded
from models.settings import ResolvedMember
from models.timing import Speed

# How long a backbone is timed: this share of the budget, within these bounds.
TIMED_SHARE, TIMED_SECONDS = 0.001, (0.4, 5)
TIMED_VIEWS = 32
# A size this near a timed one is not timed again.
NEAR = 1.2


class Costs:
    """Estimates for one data set on one device. `time` is slow; the other methods only use what it found."""

    def __init__(self, data: TrainingSet, device: Device, budget: float) -> None:
        self.data = replace(data, images=data.images.unshared())
        self.device = device
        self.patience = float(np.clip(TIMED_SHARE * budget, *TIMED_SECONDS))
        self.as_given = 0.0
        self.speeds: dict[tuple[str, str], dict[int, Speed]] = defaultdict(dict)  # by member, backbone and size

    def knows(self, name: str, settings: ResolvedMember) -> bool:
        size = settings.size
        return any(max(size, timed) <= NEAR * min(size, timed) for timed in self.speeds[name, settings.backbone])

    def time(self, name: str, settings: ResolvedMember) -> None:
        """Time the member at this size, with random weights, unless that is known."""
        if self.knows(name, settings):
            return
        self.data.images.decoded.fill_cache()
        self.as_given = self.as_given or self._time_as_given()
        started = time.perf_counter()
        member = member_class(settings).build(name, settings, self.data, self.device, download=False)
        setup = time.perf_counter() - started
        self.speeds[name, settings.backbone][settings.size] = replace(
            member.time(self.data, self.patience), setup=setup
        )

    def seconds(self, name: str, settings: ResolvedMember) -> float:
        """For all folds, with nothing in the feature store. Building a member counts twice, for loading its weights."""
        speed = self._speed(name, settings)
        return self.as_given + 2 * speed.setup + member_class(settings).cost(settings, self.data, speed)

    def table_bytes(self, name: str, settings: ResolvedMember) -> int:
        """The bytes of a frozen member's features."""
        return 2 * count_rows(self.data, settings) * self._speed(name, settings).features

    def at_least(self, settings: ResolvedMember, name: str, like: ResolvedMember) -> float:
        """A low guess from another member that was timed, which spares timing what is far out of reach."""
        size, speed = max(self.speeds[name, like.backbone].items())
        growth = (settings.size / size) ** 2 if self.device.is_cpu else 1  # a GPU mostly waits for pixels
        return member_class(settings).cost(settings, self.data, Speed(speed.image * growth / 2))

    def _time_as_given(self) -> float:
        """Seconds for the views that are degraded at full size, before equalising. Other timings see none of those."""
        views = np.flatnonzero(np.char.startswith(self.data.view_conditions, AS_GIVEN))
        if not len(views):
            return 0
        tried = self.data.views(seeded("timing").choice(views, TIMED_VIEWS))
        started = time.perf_counter()
        list(show_views(self.data.images, tried, [Preprocessing(View(), 32)]))
        return (time.perf_counter() - started) * len(views) / TIMED_VIEWS

    def _speed(self, name: str, settings: ResolvedMember) -> Speed:
        """Time grows with the area, between the timed sizes and beyond them."""
        size = settings.size
        sizes, speeds = zip(*sorted(self.speeds[name, settings.backbone].items()), strict=True)
        areas = [0, *np.square(sizes)]
        image = np.interp(size**2, areas, [0, *(speed.image for speed in speeds)]) * max(1, size**2 / areas[-1])
        return replace(speeds[-1], image=float(image))
