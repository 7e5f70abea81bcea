"""One detector: timm backbones, heads, training and batched logits."""
