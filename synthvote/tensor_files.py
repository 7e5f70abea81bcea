"""Safetensors files that carry a digest of their content, which is checked whenever they are read."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from synthvote.files import digest
from synthvote.run_folder import reading


class TensorFile(NamedTuple):
    tensors: dict[str, torch.Tensor]
    facts: dict[str, Any]
    digest: str


def write_tensors(file: Path, tensors: Mapping[str, torch.Tensor], facts: Mapping[str, Any] = {}) -> None:
    """`facts` must be fit for JSON. The digest covers them too."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    # One metadata key, since safetensors writes several in a random order.
    metadata = {"facts": json.dumps({**facts, "digest": tensor_digest(tensors, facts)})}
    file.write_bytes(safetensors.torch.save(tensors, metadata))


def read_tensors(file: Path) -> TensorFile:
    """The tensors are mapped from the file. One that was written in format 3 has no digest to check."""
    with _opened(file) as (saved, facts):
        tensors = {name: saved.get_tensor(name) for name in saved.keys()}  # noqa: SIM118
        expected = facts.pop("digest", None)
        found = tensor_digest(tensors, facts)
        if expected not in (None, found):
            raise ValueError(f"the digest is {found}, not {expected}")
    return TensorFile(tensors, facts, found)


def read_facts(file: Path) -> dict[str, Any]:
    """From the header alone, and so unchecked."""
    with _opened(file) as (_, facts):
        return facts


def tensor_digest(tensors: Mapping[str, torch.Tensor], facts: Mapping[str, Any] = {}) -> str:
    """The same for equal tensors, whatever their device, their memory order or the file that they came from."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        hashes = dict(zip(tensors, pool.map(_hash, tensors.values()), strict=True))
    return digest(json.dumps([sorted(hashes.items()), dict(facts)]).encode())


def _hash(tensor: torch.Tensor) -> str:
    content = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return f"{tensor.dtype} {list(tensor.shape)} {hashlib.sha256(content.data).hexdigest()}"


@contextmanager
def _opened(file: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    # Python opens it too, since safetensors calls every file that it cannot open missing.
    with reading(file, SafetensorError, TypeError), file.open("rb"), safe_open(file, "pt") as saved:
        yield saved, dict(json.loads((saved.metadata() or {}).get("facts", "{}")))
