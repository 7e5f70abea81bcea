"""The precisions that a recipe may name, apart from `device`, so that reading a run needs no torch."""

from typing import Literal

Precision = Literal["auto", "float32", "bfloat16", "float16"]
