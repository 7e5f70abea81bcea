"""A backbone's starting weights from the user's own file or from a hub repository."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from timm.models import load_state_dict

from folds.messages import first_sentence, some
from models.foreign_layouts import in_timm_layout
from models.sources import HUB_PREFIX, hub_failure


def checkpoint_file(source: str) -> str:
    """The user's own file, or one from `hf-hub:OWNER/NAME[/FILE]`, which is downloaded if need be."""
    if not source.startswith(HUB_PREFIX):
        if not Path(source).is_file():
            raise FileNotFoundError(f"weights {source} do not exist; give a file, or {HUB_PREFIX}OWNER/NAME")
        return source
    parts = source.removeprefix(HUB_PREFIX).split("/")
    try:
        return hf_hub_download("/".join(parts[:2]), "/".join(parts[2:]) or "model.safetensors")
    except Exception as error:  # the hub's client and its HTTP library each raise their own kinds
        raise OSError(f"cannot read the weights {source} {hub_failure(error)}") from error


def read_checkpoint(source: str, outline: Any) -> dict[str, torch.Tensor]:
    """The tensors for the timm model `outline`, without its classifier or the prefix of any wrapper module."""
    file = checkpoint_file(source)
    try:
        saved = in_timm_layout(load_state_dict(file, weights_only=True), outline)
    except Exception as error:  # safetensors and torch each raise their own kinds
        raise OSError(f"cannot read the weights {source} ({first_sentence(error)})") from error
    outline.reset_classifier(0)
    needed = [key for key in outline.state_dict() if not key.endswith("num_batches_tracked")]
    prefix = min((key.removesuffix(needed[0]) for key in saved if key.endswith(needed[0])), key=len, default="")
    # timm would leave a missing tensor at its random start.
    if missing := [key for key in needed if prefix + key not in saved]:
        raise ValueError(f"the weights {source} are not for this backbone: they lack {some(missing, 3)}")
    return {key: saved[prefix + key] for key in needed}
