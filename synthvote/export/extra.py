"""Whether the `onnx` extra is installed."""

from importlib.util import find_spec

PACKAGES = "onnx", "onnxruntime", "onnxscript"
HOW_TO_INSTALL = 'install synthvote with its extra, as in pip install ".[onnx]"'


def missing_packages() -> list[str]:
    """A bundle's `onnx/` folder in the working directory would be found too, but it has no origin."""
    return [name for name in PACKAGES if not ((spec := find_spec(name)) and spec.origin)]
