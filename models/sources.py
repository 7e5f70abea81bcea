"""Backbones in timm's format from outside its registry: `hf-hub:OWNER/NAME[@REVISION]` and `local-dir:FOLDER`.

A run keeps the part of their `config.json` that builds the model, so that it scores without the hub or the folder.
"""

import functools
import json
import re
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

from folds.messages import first_sentence

HUB_PREFIX, FOLDER_PREFIX = "hf-hub:", "local-dir:"
KEPT_KEYS = "input_size", "fixed_input_size", "mean", "std", "num_classes", "first_conv", "classifier", "license"
# Arguments that tell timm's factory what to load, and say nothing of the model.
LOADER_KEYS = "pretrained", "pretrained_cfg", "pretrained_cfg_overlay", "checkpoint_path", "cache_dir", "features_only"


def is_external(name: str) -> bool:
    return name.startswith((HUB_PREFIX, FOLDER_PREFIX))


def short_name(name: str) -> str:
    """Without a prefix, an owner, a revision or the folders above."""
    if name.startswith(HUB_PREFIX):
        name = name.partition("@")[0]
    return re.split(r"[:/\\]", name.rstrip("/\\"))[-1]


def weights_in_folder(name: str) -> Path:
    """Found here, since older releases of timm unpickle a folder's weights, and cannot read safetensors there."""
    folder = _folder(name)
    for pattern in ("model.safetensors", "*.safetensors", "*.bin", "*.pth"):
        if len(files := sorted(folder.glob(pattern))) == 1:
            return files[0]
    raise FileNotFoundError(f"backbone {name}: there is no {folder / 'model.safetensors'}; or name a file in `weights`")


def read_config(name: str) -> str:
    """As JSON, with the keys `architecture`, `model_args` and `pretrained_cfg`. Empty for a name in the registry."""
    if not is_external(name):
        return ""
    file = _download_config(name) if name.startswith(HUB_PREFIX) else _folder(name) / "config.json"
    if not file.is_file():
        raise FileNotFoundError(f"backbone {name}: there is no {file}; give a folder with timm's config and weights")
    try:
        config = json.loads(file.read_bytes())
        pretrained = config.get("pretrained_cfg", config) | {key: config[key] for key in config.keys() & KEPT_KEYS}
        kept: dict[str, Any] = {
            "architecture": config["architecture"],
            "model_args": {key: arg for key, arg in (config.get("model_args") or {}).items() if key not in LOADER_KEYS},
            "pretrained_cfg": {key: pretrained[key] for key in KEPT_KEYS if key in pretrained},
        }
        known = timm.is_model(kept["architecture"])
    except (ValueError, KeyError, AttributeError, TypeError):
        raise ValueError(f"backbone {name}: its config.json is not timm's; use a model in timm's format") from None
    if not known:
        raise ValueError(f"backbone {name}: timm {timm.__version__} has no {kept['architecture']}; upgrade timm")
    return json.dumps(kept, sort_keys=True)


def hub_failure(error: Exception) -> str:
    """The cause of a failed download, and what to do about it."""
    if isinstance(error, GatedRepoError):
        advice = "accept its terms on its page, and set HF_TOKEN to your access token"
    elif isinstance(error, RepositoryNotFoundError):
        advice = "check its name and, if it is private, set HF_TOKEN to your access token"
    elif hasattr(error, "response"):  # the hub has answered
        return f"({first_sentence(error)})"
    else:
        advice = "is huggingface.co in reach?"
    return f"({first_sentence(error)}); {advice}"


def _folder(name: str) -> Path:
    """A shell leaves the `~` in `local-dir:~/model` alone."""
    return Path(name.removeprefix(FOLDER_PREFIX)).expanduser()


@functools.cache
def _download_config(name: str) -> Path:
    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    try:
        return Path(hf_hub_download(repository, "config.json", revision=revision or None))
    except Exception as error:  # the hub's client and its HTTP library each raise their own kinds
        raise OSError(f"cannot get the config.json of {name} {hub_failure(error)}") from error
