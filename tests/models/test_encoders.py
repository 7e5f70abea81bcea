"""Checkpoints in their publishers' layouts, checked against the torch layers that those layouts come from."""

import pytest
import sentencepiece
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from models.checkpoints import read_checkpoint
from models.detector import build_detector
from models.members import resolve
from models.prompts import prompt_direction
from models.ridge import FoldWeights, Trial, solve_ridge
from models.settings import MemberSettings, Prompts

WIDTH, HEADS, TOKENS = 64, 2, 8


def encoder_layer(prefix, activation):
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 3 * WIDTH, 0, activation, 1e-6, batch_first=True, norm_first=True)
    names = {"linear": "mlp.fc", "norm": "layer_norm"}
    saved = {}
    for key, tensor in layer.state_dict().items():
        if "in_proj" in key:
            part = key.rpartition("_")[2]
            saved |= {f"self_attn.{x}_proj.{part}": own for x, own in zip("qkv", tensor.chunk(3), strict=True)}
        else:
            saved[next((key.replace(old, new) for old, new in names.items() if key.startswith(old)), key)] = tensor
    return layer.eval(), {f"{prefix}encoder.layers.0.{key}": tensor for key, tensor in saved.items()}


def under(prefix, module):
    return {f"{prefix}.{key}": tensor for key, tensor in module.state_dict().items()}


def save(tensors, folder):
    save_file({key: tensor.clone() for key, tensor in tensors.items()}, folder / "model.safetensors")
    return str(folder / "model.safetensors")


@torch.no_grad()
def test_siglips_vision_half_gives_its_own_embedding(tmp_path):
    torch.manual_seed(0)
    layer, saved = encoder_layer("vision_model.", "gelu")
    patches, places, probe = nn.Conv2d(3, WIDTH, 16, 16), torch.randn(4, WIDTH), torch.randn(1, 1, WIDTH)
    attention, norm = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True), nn.LayerNorm(WIDTH, 1e-6)
    mlp = nn.Sequential(nn.Linear(WIDTH, 3 * WIDTH), nn.GELU(), nn.Linear(3 * WIDTH, WIDTH))
    parts = {"embeddings.patch_embedding": patches, "post_layernorm": norm, "head.attention": attention}
    for name, part in (parts | {"head.layernorm": norm, "head.mlp.fc1": mlp[0], "head.mlp.fc2": mlp[2]}).items():
        saved |= under(f"vision_model.{name}", part)
    saved |= {"vision_model.embeddings.position_embedding.weight": places, "vision_model.head.probe": probe}
    shape = {"img_size": 32, "embed_dim": WIDTH, "depth": 1, "num_heads": HEADS, "mlp_ratio": 3}
    model = timm.create_model("vit_base_patch16_siglip_224", **shape).eval()
    model.load_state_dict(read_checkpoint(save(saved, tmp_path), model))

    image = torch.randn(1, 3, 32, 32)
    tokens = norm(layer(patches(image).flatten(2).mT + places))
    pooled = attention(probe, tokens, tokens)[0]
    assert torch.allclose(model(image), (pooled + mlp(norm(pooled)))[:, 0], atol=1e-4)


@torch.no_grad()
def test_prompts_point_from_the_real_texts_to_the_ai_ones(tmp_path):
    torch.manual_seed(0)
    texts = ["a real photo", "a made up image"]
    with (tmp_path / "tokenizer.model").open("wb") as file:
        options = {"model_type": "word", "vocab_size": 9, "pad_id": 0, "eos_id": 1, "bos_id": -1, "unk_id": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=file, **options)
    layer, saved = encoder_layer("text_model.", lambda inputs: nn.functional.gelu(inputs, approximate="tanh"))
    words, places = nn.Embedding(9, WIDTH), nn.Embedding(TOKENS, WIDTH)
    norm, head = nn.LayerNorm(WIDTH, 1e-6), nn.Linear(WIDTH, WIDTH)
    parts = {"embeddings.token_embedding": words, "embeddings.position_embedding": places, "final_layer_norm": norm}
    for name, part in (parts | {"head": head}).items():
        saved |= under(f"text_model.{name}", part)
    prompts = Prompts(real=["A real photo"], ai=texts[1:])
    settings = MemberSettings(backbone="test_vit", weights=save(saved, tmp_path), prompts=prompts)

    tokenizer = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "tokenizer.model"))
    tokens = torch.tensor([[*tokenizer.encode(text, add_eos=True), *[0] * TOKENS][:TOKENS] for text in texts])
    real, ai = nn.functional.normalize(head(norm(layer(words(tokens) + places.weight))[:, -1]))
    assert torch.allclose(prompt_direction(settings), ai - real, atol=1e-4)
    with pytest.raises(ValueError, match="needs SigLIP 2's weights"):
        prompt_direction(settings.model_copy(update={"weights": save(under("other", head), tmp_path)}))


@pytest.mark.parametrize(("sign", "is_used"), [(1, True), (-1, False)])
def test_a_head_leans_on_a_guess_only_where_that_carries_over(sign, is_used):
    torch.manual_seed(0)
    labels, is_new = torch.arange(200) % 2, (torch.arange(200) >= 100).float()
    features = torch.randn(200, 30) + (labels * (1 - is_new))[:, None]  # they tell only the known sources apart
    guess = sign * (labels + torch.randn(200) / 2)[:, None] * torch.tensor([-1.0, 1.0])
    weights = FoldWeights(torch.ones(200), [Trial(1 - is_new, is_new, shifted=True)])
    [head] = solve_ridge(lambda: [(torch.arange(200), features)], torch.eye(2)[labels], [weights], [1e-3, 1], guess)
    assert (head.guess_weight > 0) == is_used and (head.merit > 0.3) == is_used


def test_both_poolings_give_the_later_blocks_and_then_the_embedding():
    def features(**keys):
        torch.manual_seed(0)
        settings = resolve(
            MemberSettings(backbone="test_vit", pretrained=False, size=32, inner=False, **keys), 1, 32, True
        )
        trunk, top = build_detector(settings, 2, download=False)
        return torch.cat(trunk(torch.ones(1, 32, 32, 3))[1], 1), top.embedding_width

    (both, width), (every, _), (last, _) = features(pooling="both", from_depth=4), features(), features(pooling="last")
    blocks, every = both[:, :-width], every[:, :-WIDTH]  # the last class token is part of the embedding
    assert torch.equal(both[:, -width:], last)
    assert blocks.shape[1] < every.shape[1] and torch.equal(blocks, every[:, -blocks.shape[1] :])
