"""Letting an ONNX model read its weights from a bundle's safetensors files, so that they are stored once."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx.external_data_helper import set_external_data

# Small tensors include shapes, which ONNX Runtime must find in the model itself.
FEWEST_BYTES = 256


def share_weights(model: onnx.ModelProto, folder: Path) -> None:
    """Point each tensor at equal bytes in a file below `folder`, if there are any. The model must be saved there."""
    places = {
        hashlib.sha256(content).digest(): (file.relative_to(folder).as_posix(), offset, len(content))
        for file in sorted(folder.rglob("*.safetensors"))
        for offset, content in _tensors_in(file)
        if len(content) >= FEWEST_BYTES
    }
    for tensor in model.graph.initializer:
        if place := places.get(hashlib.sha256(tensor.raw_data).digest()):
            set_external_data(tensor, *place)
            tensor.ClearField("raw_data")


def _tensors_in(file: Path) -> Iterator[tuple[int, bytes]]:
    """Each tensor's offset in the file, and its bytes. The safetensors library does not tell offsets."""
    with file.open("rb") as handle:
        header = json.loads(handle.read(int.from_bytes(handle.read(8), "little")))
        header.pop("__metadata__", None)
        data_start = handle.tell()
        for start, end in sorted(tensor["data_offsets"] for tensor in header.values()):
            handle.seek(data_start + start)
            yield data_start + start, handle.read(end - start)
