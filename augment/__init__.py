"""Pixels in, pixels out: operations, the post-processing simulator, test conditions, views and MixUp."""
