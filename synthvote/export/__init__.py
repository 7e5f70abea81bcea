"""A run for use elsewhere: the bundle, its model card and the ONNX model."""
