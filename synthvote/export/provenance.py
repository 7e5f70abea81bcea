"""Where a member's starting weights came from, and under which licence. A bundle passes those weights on."""

import json
from pathlib import PureWindowsPath

import timm

from models.sources import FOLDER_PREFIX, HUB_PREFIX, is_external
from synthvote.settings import RecipeTable

UNSTATED = "not known here; see the source"


def without_path(source: str) -> str:
    """A hub repository as it is, and a file or folder by its name alone. `PureWindowsPath` splits at either slash."""
    if source.startswith(HUB_PREFIX):
        return source
    if source.startswith(FOLDER_PREFIX):
        return FOLDER_PREFIX + PureWindowsPath(source.removeprefix(FOLDER_PREFIX)).name
    return PureWindowsPath(source).name


def source_and_licence(settings: RecipeTable) -> tuple[str, str]:
    """`settings` are a member's, from the recipe."""
    backbone = settings["backbone"]
    if not settings["pretrained"]:
        return "random", "none"
    if settings["weights"]:
        return without_path(settings["weights"]), UNSTATED
    if is_external(backbone):
        return without_path(backbone), json.loads(settings["backbone_config"])["pretrained_cfg"].get(
            "license", UNSTATED
        )
    config = timm.get_pretrained_cfg(backbone)
    if config is None:
        return without_path(backbone), UNSTATED
    return config.hf_hub_id or config.url or backbone, config.license or UNSTATED
