"""Writes the fixtures of open_clip's SigLIPs and of its cleaning. It needs open_clip and timm."""

import json
import string
from pathlib import Path

import numpy as np
import open_clip
import torch
import transformers
from huggingface_hub import snapshot_download
from open_clip.tokenizer import get_clean_fn
from PIL import Image
from safetensors.torch import save_file

HERE = Path(__file__).parent
TEXTS = [
    "A Dog on the BEACH.",
    "",
    "sea_waves,  AC/DC\n\nposter </s> <extra_id_0> <b>",
    "the dog\u2019s \u201ctoy\u201d &amp; cat &amp;amp; bird&#39;s",
    "\ufb01sh \uff21\uff0c\uff42 cafe\u0301 \ufeff\u039f\u0394\u039f\u03a3",
    "dog on the beach " * 9,
]
LETTERS = ["\u2581", *string.ascii_lowercase, "\xe9", *"\u03bf\u03b4\u03c2\u03c3"]


def t5():
    """Like SigLIP's, it pads with its end token, and has tokens beyond the model's table."""
    pieces = ["<pad>", "</s>", "<unk>", *LETTERS, "\u2581dog", "\u2581the"]
    extra = ["<extra_id_1>", "<extra_id_0>"]
    vocabulary = [(piece, -1.0) for piece in pieces + extra]
    return transformers.T5Tokenizer(vocabulary, extra_ids=2, pad_token="</s>"), len(pieces)


def gemma():
    """Like SigLIP 2's, it has added tokens that are not special."""
    added = ["\n", "\n\n", "<b>", "</s>"]
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *added, *LETTERS, "th", "the"]
    vocabulary = {piece: id for id, piece in enumerate(pieces)}
    tokenizer = transformers.GemmaTokenizer(vocabulary, [("t", "h"), ("th", "e")])
    tokenizer.add_tokens(added)
    tokenizer.add_bos_token, tokenizer.add_eos_token = False, True
    return tokenizer, len(pieces)


def write(folder, architecture, tokenizer, words):
    model_config = open_clip.get_model_config(architecture)
    sizes = {"img_size": 16, "patch_size": 8, "embed_dim": 8, "depth": 2, "num_heads": 2}
    model_config["embed_dim"] = 8
    model_config["vision_cfg"] |= {"image_size": 16, "timm_model_kwargs": sizes}
    model_config["text_cfg"] |= {"context_length": 40, "vocab_size": words}
    model_config["text_cfg"] |= {"width": 12, "heads": 3, "layers": 2}
    released = open_clip.get_pretrained_cfg(architecture, "webli")
    pictures = {key: released[key] for key in ("mean", "std", "interpolation", "resize_mode")}
    tokenizer.save_pretrained(folder)
    config = {"model_cfg": model_config, "preprocess_cfg": pictures}
    (folder / "open_clip_config.json").write_text(json.dumps(config, indent=2))

    name = f"local-dir:{folder}"
    model = open_clip.create_model(name, load_weights=False).requires_grad_(False)
    torch.manual_seed(0)
    for key, weight in model.named_parameters():
        is_scale = key.endswith(".weight") and weight.ndim == 1
        weight.normal_(1 if is_scale else 0, 0.5)
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    write_outputs(name, folder / "tensors.npz")


def write_outputs(name, file):
    model, _, transform = open_clip.create_model_and_transforms(name)
    model.eval().requires_grad_(False)
    rng = np.random.default_rng(0)
    images = [rng.integers(256, size=(*size, 3), dtype="u1") for size in [(37, 21), (9, 12)]]
    pixels = torch.stack([transform(Image.fromarray(image)) for image in images])
    tokens = open_clip.get_tokenizer(name)(TEXTS)
    np.savez_compressed(
        file,
        tall=images[0],
        small=images[1],
        texts=TEXTS,
        tokens=tokens,
        image_vectors=model.encode_image(pixels, normalize=True),
        text_vectors=model.encode_text(tokens, normalize=True),
        logits=model.get_logits(pixels, tokens)[0],
    )


if __name__ == "__main__":
    write(HERE / "siglip", "ViT-B-16-SigLIP", *t5())
    write(HERE / "siglip2", "ViT-B-32-SigLIP2-256", *gemma())
    for released in ("ViT-B-16-SigLIP", "ViT-B-16-SigLIP2"):
        folder = snapshot_download(f"timm/{released}", allow_patterns=["*.json", "*.safetensors"])
        write_outputs(f"local-dir:{folder}", HERE / f"{released}.npz")
    cleaned = {
        kind: {text: get_clean_fn(kind)(text) for text in TEXTS}
        for kind in ("lower", "canonicalize")
    }
    (HERE / "cleaning.json").write_text(json.dumps(cleaned, indent=2))
