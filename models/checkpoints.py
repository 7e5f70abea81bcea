"""A backbone's starting weights from the user's own file or from a hub repository."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from timm.models import load_state_dict

from folds.messages import first_sentence, some
from models.sources import HUB_PREFIX, hub_failure


def read_checkpoint(source: str, outline: Any) -> dict[str, torch.Tensor]:
    """The tensors for the timm model `outline`, without its classifier or the prefix of any wrapper module."""
    on_hub = source.startswith(HUB_PREFIX)
    if not on_hub and not Path(source).is_file():
        raise FileNotFoundError(f"weights {source} do not exist; give a file, or {HUB_PREFIX}OWNER/NAME")
    try:
        file = hf_hub_download(source.removeprefix(HUB_PREFIX), "model.safetensors") if on_hub else source
        saved = load_state_dict(file, weights_only=True)
    except Exception as error:  # the hub's client, safetensors and torch each raise their own kinds
        cause = hub_failure(error) if on_hub else f"({first_sentence(error)})"
        raise OSError(f"cannot read the weights {source} {cause}") from error
    outline.reset_classifier(0)
    needed = [key for key in outline.state_dict() if not key.endswith("num_batches_tracked")]
    prefix = min((key.removesuffix(needed[0]) for key in saved if key.endswith(needed[0])), key=len, default="")
    # timm would leave a missing tensor at its random start.
    if missing := [key for key in needed if prefix + key not in saved]:
        raise ValueError(f"the weights {source} are not for this backbone: they lack {some(missing, 3)}")
    return {key: saved[prefix + key] for key in needed}
