"""Names of views, apart from their pixels, so that stages which run no model need not import torch."""

CLEAN = "clean"
# Before a condition's name: applied to the image as the user gave it, before any equalising.
AS_GIVEN = "given:"
