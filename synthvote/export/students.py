"""Which students are worth training for a limit. Each costs about as much as a frozen member of its size."""

import bisect

from models.backbones import family
from models.settings import ResolvedMember
from models.students import students_of
from synthvote.export.limits import Limits
from synthvote.export.meter import Meter, Part

# A student is planned for this share of the time limit, since timings vary and it is dear to train another.
TIME_SHARE = 0.9


def plan_students(
    members: dict[str, ResolvedMember], best: str, limits: Limits, meter: Meter
) -> dict[str, ResolvedMember]:
    """At most one, by its name. None is likely to beat the `best` member, so there is none if that fits."""

    def fits(settings: ResolvedMember, time_share: float = TIME_SHARE) -> bool:
        return meter.fits([Part(settings)], limits.with_time_share(time_share))

    if fits(members[best], time_share=1):
        return {}
    if not members[best].trainable and fits(unflipped := _without_flips(members[best])):
        return {f"{best}_unflipped": unflipped}
    for name in _by_promise(members):
        ladder = _ladder(members[name], limits, meter)
        if ladder and fits(ladder[-1], time_share=1):
            student = ladder[bisect.bisect_left(ladder, True, hi=len(ladder) - 1, key=fits)]
            is_parent_again = not members[name].trainable and fits(members[name], time_share=1)
            return {} if is_parent_again else {f"{name}_student": student}
    return {}


def smallest_students(members: dict[str, ResolvedMember], meter: Meter) -> list[ResolvedMember]:
    return [_without_flips(_cuts(settings, meter)[-1]) for settings in members.values()]


def _by_promise(members: dict[str, ResolvedMember]) -> list[str]:
    """ConvNeXt first, and then in the recipe's order: its first blocks beat other models of their size by far."""
    return sorted(members, key=lambda name: family(members[name].backbone) != "convnext")


def _ladder(parent: ResolvedMember, limits: Limits, meter: Meter) -> list[ResolvedMember]:
    """The students with few enough parameters, from the slowest. Flips go first, as they are half of the time."""
    cuts = _cuts(parent, meter)
    first = bisect.bisect_left(cuts, True, key=lambda cut: meter.fits([Part(cut)], Limits(limits.parameters)))
    return [*cuts[first : first + 1], *map(_without_flips, cuts[first:])]


def _cuts(parent: ResolvedMember, meter: Meter) -> list[ResolvedMember]:
    return students_of(parent, meter.record.data.images, meter.record.classes.detection)


def _without_flips(settings: ResolvedMember) -> ResolvedMember:
    return settings.model_copy(update={"flip": False})
