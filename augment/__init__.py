"""Pixels in, pixels out: operations, the post-processing simulator, test conditions, views and MixUp."""

import os

# Otherwise importing albumentations asks PyPI for its latest version.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
