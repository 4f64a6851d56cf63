"""PyTorch's side of the model rows, with each fused kernel it has, and bfloat16 where it pays."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import (
    FRAMES,
    SIGLIP_LENGTH,
    SIGLIP_VOCABULARY,
    TEXT_LENGTH,
    VOCABULARY,
    Shape,
    Work,
    pairs,
    pictures,
)
from .torch_vlmo import Vlmo

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
BFLOAT16 = GPU or torch.cpu._is_avx512_bf16_supported()


def vlmo_step(shape: Shape, compiled: bool) -> Work:
    model, batch = Vlmo(shape).to(DEVICE), _tensors(pairs(shape, VOCABULARY, TEXT_LENGTH))
    return _training(model, lambda: model(batch), compiled)


def siglip_step(shape: Shape, compiled: bool) -> Work:
    model, batch = _siglip(shape), _tensors(pairs(shape, SIGLIP_VOCABULARY, SIGLIP_LENGTH))

    def loss() -> Tensor:
        logits = model(batch["tokens"], _normalised(batch["frames"])[:, 0]).logits_per_image
        return (
            sum(functional.cross_entropy(way, batch["text_id"]) for way in (logits, logits.T)) / 2
        )

    return _training(model, loss, compiled)


def siglip_embed(shape: Shape, compiled: bool) -> Work:
    from transformers import SiglipVisionConfig, SiglipVisionModel

    config = SiglipVisionConfig(
        image_size=shape.pixels, attn_implementation="sdpa", **_sizes(shape)
    )
    tower = (
        SiglipVisionModel(config).eval().to(DEVICE, torch.bfloat16 if BFLOAT16 else torch.float32)
    )
    frames = torch.tensor(pictures(shape), device=DEVICE)

    def embed() -> Tensor:
        return functional.normalize(tower(_normalised(frames)[:, 0]).pooler_output)

    return Work(torch.inference_mode()(torch.compile(embed) if compiled else embed), _wait)


def video_step(shape: Shape, compiled: bool) -> Work:
    from transformers import TimesformerConfig, TimesformerModel

    config = TimesformerConfig(image_size=shape.pixels, num_frames=FRAMES, **_sizes(shape))
    model = TimesformerModel(config).to(DEVICE)
    clips = torch.tensor(pictures(shape, FRAMES), device=DEVICE)

    def loss() -> Tensor:
        return functional.normalize(model(_normalised(clips)).last_hidden_state[:, 0])[:, 0].mean()

    return _training(model, loss, compiled)


def peak_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if GPU else None


def _sizes(shape: Shape) -> dict[str, int]:
    return {
        "hidden_size": shape.width,
        "intermediate_size": 4 * shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
    }


def _siglip(shape: Shape) -> Any:
    from transformers import SiglipConfig, SiglipModel

    vision = _sizes(shape) | {"image_size": shape.pixels}
    text = _sizes(shape) | {"bos_token_id": None, "eos_token_id": None}  # else it warns
    config = SiglipConfig(text_config=text, vision_config=vision, attn_implementation="sdpa")
    return SiglipModel(config).to(DEVICE)


def _tensors(batch: dict[str, Any]) -> dict[str, Tensor]:
    return {name: torch.tensor(array, device=DEVICE) for name, array in batch.items()}


def _normalised(frames: Tensor) -> Tensor:
    return frames.permute(0, 1, 4, 2, 3) / 127.5 - 1


def _training(model: Any, loss: Callable[[], Tensor], compiled: bool) -> Work:
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, (0.9, 0.98), fused=True)
    loss = torch.compile(loss) if compiled else loss

    def step() -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=BFLOAT16):
            value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return value.detach()

    return Work(step, _wait)


def _wait(_: object) -> None:
    if GPU:
        torch.cuda.synchronize()
