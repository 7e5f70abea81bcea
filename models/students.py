"""A student is the first blocks of a member's backbone, frozen, under ridge heads of its own.

It learns from the labels alone: a teacher's probabilities as soft targets gained nothing (docs/limits.md).
"""

from models.detector import blank_detector
from models.members import resolve
from models.settings import MemberSettings, ResolvedMember
from models.stages import Stage, Unsplit

# The keys that say which backbone it is, how much of it there is, and what it is shown.
INHERITED = "backbone", "pretrained", "weights", "mean", "std", "depth", "size", "flip", "view"
VIEW_COUNTS = {"train_views", "validate_flips", "learning_curve"}


def students_of(parent: ResolvedMember, images: int, detection: bool) -> list[ResolvedMember]:
    """From the deepest to the shallowest, one block at a time."""
    simulator = parent.simulator.model_copy(update={"curriculum": False})  # a frozen member has no epochs to grade
    asked = MemberSettings(**{key: getattr(parent, key) for key in INHERITED}, simulator=simulator)
    whole = resolve(asked, images, parent.size, detection)
    if not parent.trainable:  # the run's own number of views, which its size or its budget has set
        whole = whole.model_copy(update=parent.model_dump(include=VIEW_COUNTS))
    cuts = reversed(_cuts(whole))
    return [whole.model_copy(update={"depth": depth, "last_stage_layers": layers}) for depth, layers in cuts]


def _cuts(whole: ResolvedMember) -> list[tuple[int, int]]:
    """Each as `depth` and `last_stage_layers`, from the shallowest."""
    trunk, _ = blank_detector(whole, classes=2)
    cuts = []
    for depth, stage in enumerate(trunk.stages, 1):
        if isinstance(stage, Unsplit):  # it runs whole, whichever of its depths are pooled
            return [(stage.depths, 0)]
        assert isinstance(stage, Stage)
        fewest_layers = 2 if depth == 1 else 1  # the very first layer is only the stem
        cuts += [(depth, layers) for layers in [*range(fewest_layers, len(stage.layers)), 0]]
    return cuts
