"""Where a member's starting weights came from, and under which licence. A bundle passes those weights on."""

from pathlib import PureWindowsPath
from typing import Any

import timm

from models.checkpoints import HUB_PREFIX

LOCAL_PREFIX = "local-dir:"
UNSTATED = "not known here; see the source"


def without_path(source: str) -> str:
    """A hub repository as it is, and a file or folder by its name alone. `PureWindowsPath` splits at either slash."""
    if source.startswith(HUB_PREFIX):
        return source
    if source.startswith(LOCAL_PREFIX):
        return LOCAL_PREFIX + PureWindowsPath(source.removeprefix(LOCAL_PREFIX)).name
    return PureWindowsPath(source).name


def source_and_licence(settings: dict[str, Any]) -> tuple[str, str]:
    """`settings` are a member's, from the recipe."""
    backbone = settings["backbone"]
    if not settings["pretrained"]:
        return "random", "none"
    if settings["weights"]:
        return without_path(settings["weights"]), UNSTATED
    # The registry has no entry for a backbone that is named by its repository or folder.
    config = None if ":" in backbone else timm.get_pretrained_cfg(backbone)
    if config is None:
        return without_path(backbone), UNSTATED
    return config.hf_hub_id or config.url or backbone, config.license or UNSTATED
