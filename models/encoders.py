"""Large pretrained encoders: where their weights are published, and the short names that `--backbone` takes."""

SIGLIP2, SIGLIP2_LARGE = "vit_base_patch16_siglip_224.v2_webli", "vit_large_patch16_siglip_256.v2_webli"
CLIP, CLIP_LARGE = "vit_base_patch16_clip_quickgelu_224.openai", "vit_large_patch14_clip_quickgelu_224.openai"

# By timm name. These files hold the text half too, which timm's own lack and `prompts` needs.
PUBLISHED_WEIGHTS = {
    SIGLIP2: "hf-hub:google/siglip2-base-patch16-224",
    SIGLIP2_LARGE: "hf-hub:google/siglip2-large-patch16-256",
    CLIP: "hf-hub:timm/vit_base_patch16_clip_224.openai/open_clip_model.safetensors",
    CLIP_LARGE: "hf-hub:timm/vit_large_patch14_clip_224.openai/open_clip_model.safetensors",
}

# A member's keys: the encoder's own embedding, at the size that it was trained on.
ENCODERS: dict[str, dict[str, object]] = {
    "siglip2": {"backbone": SIGLIP2, "pooling": "last", "size": 224, "prompts": True},
    "siglip2-large": {"backbone": SIGLIP2_LARGE, "pooling": "last", "size": 256, "prompts": True},
    "clip": {"backbone": CLIP, "pooling": "last", "size": 224},
    "clip-large": {"backbone": CLIP_LARGE, "pooling": "last", "size": 224},
    "dinov2-large": {"backbone": "vit_large_patch14_dinov2.lvd142m", "pooling": "last", "size": 224},
}
