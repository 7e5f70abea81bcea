"""The kinds of member. Each file here names its subclass of `Member` as `KIND`, and a recipe names the file."""

import importlib
import pkgutil

from models.backbones import fitting_size
from models.member import Member
from models.settings import MemberSettings, ResolvedMember
from models.sources import read_config

KINDS = [module.name for module in pkgutil.iter_modules(__path__)]


def member_class(settings: MemberSettings) -> type[Member]:
    """Raises if the kind is unknown, or cannot follow these settings."""
    kind = _kind(settings)
    if kind not in KINDS:
        raise ValueError(f"unknown kind of member {kind!r}; choose from {', '.join(KINDS)}")
    found: type[Member] = importlib.import_module(f"{__name__}.{kind}").KIND
    found.check(settings)
    return found


def resolve(
    settings: MemberSettings,
    images: int,
    side: int,
    detection: bool,
    size_share: float = 1,
    work_share: float | None = None,
    smaller: bool = False,
) -> ResolvedMember:
    """Replace each `auto`, for a set of this many images of about this side.

    A budget gives shares of the usual size and work, and may ask for the `smaller` backbone. Each kind has its own
    measure of work.
    """
    if smaller and settings.smaller_backbone and not settings.weights:
        settings = settings.model_copy(update={"backbone": settings.smaller_backbone})
    chosen = dict(member_class(settings).resolve_work(settings, images, work_share))
    chosen["kind"] = _kind(settings)
    chosen["backbone_config"] = read_config(settings.backbone)
    chosen["own_embedding"] = settings.pooling != "depths"
    if not detection or not settings.pretrained or chosen["kind"] != "ridge":
        chosen["prompts"] = False
    if settings.size == "auto":
        usual_size = min(side * settings.scale, settings.max_size)
        chosen["size"] = fitting_size(settings.backbone, round(size_share * usual_size))
        if settings.view.fit == "crop" and chosen["size"] >= side:  # more crops would all be the same
            chosen["view"] = settings.view.model_copy(update={"crops": 1})
    if settings.simulator.severity == "auto":
        chosen["simulator"] = settings.simulator.model_copy(update={"severity": "harsh" if detection else "usual"})
    return ResolvedMember.model_validate(chosen)


def _kind(settings: MemberSettings) -> str:
    if settings.kind != "auto":
        return settings.kind
    if settings.trainable:
        return "fine_tuned"
    return "frozen" if settings.gradient_keys() else "ridge"
