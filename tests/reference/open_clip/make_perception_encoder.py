"""Writes the fixtures of open_clip's Perception Encoders. It needs open_clip and timm."""

import gzip
import json
import tempfile

import numpy as np
import open_clip
import torch
import transformers
from make_timm_siglip import HERE, TEXTS
from PIL import Image
from safetensors.torch import save_file

MERGES = [("t", "h"), ("th", "e</w>"), ("d", "o"), ("do", "g</w>")]
LENGTH, OTHER_SIZES = 32, (16, 40)


def tiny_tokenizer(folder):
    """open_clip's own, with few merges. As on the hub, the folder gets it in transformers' form."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(gzip.compress("\n".join(["#version", *map(" ".join, MERGES)]).encode()))
        file.flush()
        tokenizer = open_clip.SimpleTokenizer(file.name, context_length=LENGTH)
    words = [*list(tokenizer.encoder)[:-2], "<|startoftext|>", "<|endoftext|>"]
    converted = transformers.CLIPTokenizer({word: id for id, word in enumerate(words)}, MERGES)
    converted.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return tokenizer


def write(folder, architecture):
    folder.mkdir(exist_ok=True)
    tokenizer, model_config = tiny_tokenizer(folder), open_clip.get_model_config(architecture)
    sizes = {"img_size": 24, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
    model_config["embed_dim"] = 10
    model_config["vision_cfg"] |= {"image_size": 24, "timm_model_kwargs": sizes}
    model_config["text_cfg"] |= {"context_length": LENGTH, "vocab_size": tokenizer.vocab_size}
    model_config["text_cfg"] |= {"width": 8, "heads": 2, "layers": 2}
    released = open_clip.get_pretrained_cfg(architecture, "meta")
    pictures = {key: released[key] for key in ("mean", "std", "interpolation", "resize_mode")}
    config = {"model_cfg": model_config, "preprocess_cfg": pictures}
    (folder / "open_clip_config.json").write_text(json.dumps(config, indent=2))

    name = f"local-dir:{folder}"
    model = open_clip.create_model(name, load_weights=False).requires_grad_(False)
    torch.manual_seed(0)
    for key, weight in model.named_parameters():
        is_scale = key.endswith(".weight") and weight.ndim == 1
        weight.normal_(1 if is_scale else 0, 0.3)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    write_outputs(name, tokenizer(TEXTS), folder / "tensors.npz")


def write_outputs(name, tokens, file):
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(*size, 3), dtype="u1") for size in [(37, 21), (9, 12)]]

    def load(**options):
        model, _, transform = open_clip.create_model_and_transforms(name, **options)
        pixels = torch.stack([transform(Image.fromarray(image)) for image in images])
        return model.eval().requires_grad_(False), pixels

    resized = {}
    for size in OTHER_SIZES:
        model, pixels = load(force_image_size=size)
        resized[f"image_vectors_at_{size}"] = model.encode_image(pixels, normalize=True)
    model, pixels = load()
    np.savez_compressed(
        file,
        tall=images[0],
        small=images[1],
        texts=TEXTS,
        tokens=tokens,
        image_vectors=model.encode_image(pixels, normalize=True),
        text_vectors=model.encode_text(tokens, normalize=True),
        logits=model.get_logits(pixels, tokens)[0],
        **resized,
    )


if __name__ == "__main__":
    write(HERE / "pe_base", "PE-Core-B-16")
    write(HERE / "pe_gigantic", "PE-Core-bigG-14-448")
