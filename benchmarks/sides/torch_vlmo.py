"""VLMo's pre-training loss in plain PyTorch, with the passes that the authors' step makes.

Modules have the names of our parameters, so that a test can give both the same weights.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from . import TEXT_LENGTH, VOCABULARY, Shape

SPAN = 196  # the text length that the relative bias is laid out for


def vector(*shape: int, value: float = 0.0) -> nn.Parameter:
    return nn.Parameter(torch.full(shape, value))


class Expert(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, 1e-6)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(functional.gelu(self.up(self.norm(x))))


class Block(nn.Module):
    def __init__(self, shape: Shape, has_vl: bool, drop_path: float) -> None:
        super().__init__()
        width, self.heads, self.drop_path = shape.width, shape.heads, drop_path
        self.attention_norm = nn.LayerNorm(width, 1e-6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.vision, self.language = Expert(width), Expert(width)
        self.vl = Expert(width) if has_vl else None
        self.attention_scale, self.expert_scale = vector(width, value=0.1), vector(width, value=0.1)

    def forward(self, x: Tensor, bias: Tensor, image_tokens: int, joint: bool) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, self.heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, bias.to(q.dtype))
        x = self.added(x, self.attention_scale, self.out(mixed.transpose(1, 2).flatten(2)))
        if joint and self.vl:
            return self.added(x, self.expert_scale, self.vl(x))
        if image_tokens in (0, x.shape[1]):
            expert = self.vision if image_tokens else self.language
            return self.added(x, self.expert_scale, expert(x))
        parts = (x[:, :image_tokens], self.vision), (x[:, image_tokens:], self.language)
        return torch.cat([self.added(x, self.expert_scale, expert(x)) for x, expert in parts], 1)

    def added(self, x: Tensor, scale: Tensor, branch: Tensor) -> Tensor:
        survival = functional.dropout(x.new_ones(len(x), 1, 1), self.drop_path)
        return torch.addcmul(x, survival * scale, branch)


class Vlmo(nn.Module):
    def __init__(self, shape: Shape, drop_path: float = 0.1) -> None:
        super().__init__()
        width, self.shape, self.dropout = shape.width, shape, drop_path
        self.patch, self.class_token = nn.Conv2d(3, width, 16, 16), vector(width)
        self.words, self.segment = nn.Embedding(VOCABULARY, width), vector(width)
        self.word_norm, self.norm = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-6)
        self.vision_type, self.language_type = vector(width), vector(width)
        self.fork = shape.layers - shape.vl_layers
        rates = np.linspace(0, drop_path, shape.layers).tolist()
        self.layers = nn.ModuleList(Block(shape, n >= self.fork, r) for n, r in enumerate(rates))
        self.register_buffer("index", torch.tensor(relative_index(shape.pixels // 16)))
        self.table = vector((shape.pixels // 8 - 1) ** 2 + 5 + 2 * SPAN, shape.layers, shape.heads)
        for name in ("vision", "text", "vl_vision", "vl_text"):
            self.add_module(f"{name}_projection", nn.Linear(width, width, bias=False))
        self.itc_log_scale, self.vl_itc_log_scale = (vector(value=-math.log(0.07)) for _ in "ab")
        self.pooler, self.itm_head = nn.Linear(width, width), nn.Linear(width, 2)
        hidden = nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width, 1e-12)
        self.mlm_head = nn.Sequential(*hidden, nn.Linear(width, VOCABULARY))

    def image(self, frames: Tensor) -> Tensor:
        patches = self.patch(frames[:, 0].permute(0, 3, 1, 2) / 127.5 - 1).flatten(2).mT
        token = self.class_token.expand(len(frames), 1, -1)
        return torch.cat([token, patches], 1) + self.vision_type

    def text(self, tokens: Tensor) -> Tensor:
        x = self.word_norm(self.words(tokens) + self.segment)
        return functional.dropout(x, self.dropout) + self.language_type

    def run(self, x: Tensor, biases: Tensor, lengths: Tensor | None, fork: bool) -> list[Tensor]:
        """The output through the VL experts, after that through the others if it `fork`s."""
        tokens = x.shape[1]
        image_tokens = tokens if lengths is None else tokens - TEXT_LENGTH
        padding: Tensor | float = 0.0
        if lengths is not None:
            hidden = torch.arange(tokens, device=x.device) >= image_tokens + lengths[:, None]
            padding = torch.where(hidden, -torch.inf, 0.0)[:, None, None]
        steps = [(block, bias + padding) for block, bias in zip(self.layers, biases, strict=True)]
        for block, bias in steps[: self.fork]:
            x = block(x, bias, image_tokens, False)
        outputs = []
        for joint in (False, True) if fork else (True,):
            top = x
            for block, bias in steps[self.fork :]:
                top = block(top, bias, image_tokens, joint)
            outputs.append(self.norm(top))
        return outputs

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        image, tokens, lengths = self.image(batch["frames"]), batch["tokens"], batch["lengths"]
        biases, n = self.table[self.index].permute(2, 3, 0, 1)[:, None], image.shape[1]
        images = self.run(image, biases[..., :n, :n], None, fork=True)
        texts = self.run(self.text(tokens), biases[..., n:, n:], lengths, fork=True)
        rows, logits = torch.arange(len(image), device=image.device), []
        for prefix, pictured, said in zip(("", "vl_"), images, texts, strict=True):
            pictured = functional.normalize(
                getattr(self, f"{prefix}vision_projection")(pictured[:, 0])
            )
            said = functional.normalize(getattr(self, f"{prefix}text_projection")(said[:, 0]))
            logits.append(getattr(self, f"{prefix}itc_log_scale").exp() * pictured @ said.T)
        itc = sum(functional.cross_entropy(way, rows) for x in logits for way in (x, x.T)) / 4

        weights = logits[0].detach().float().masked_fill(rows[:, None] == rows, -torch.inf)
        other_image, other_text = (w.softmax(1).multinomial(1)[:, 0] for w in (weights.T, weights))
        fused_images = torch.cat([image, image[other_image], image, image])
        fused_tokens = torch.cat([tokens, tokens, tokens[other_text], batch["masked_tokens"]])
        fused_lengths = torch.cat([lengths, lengths, lengths[other_text], lengths])
        x = torch.cat([fused_images, self.text(fused_tokens)], 1)
        matching, masked = self.run(x, biases, fused_lengths, fork=False)[0].split(3 * len(rows))

        matched = (torch.arange(len(matching), device=x.device) < len(rows)).long()
        itm = functional.cross_entropy(self.itm_head(self.pooler(matching[:, n]).tanh()), matched)
        labels = torch.full_like(tokens, -100)
        labels = labels.scatter(1, batch["masked_positions"], batch["masked_labels"])
        mlm = functional.cross_entropy(self.mlm_head(masked[:, n:]).flatten(0, 1), labels.flatten())
        return itc + itm + mlm / 4


def relative_index(grid: int) -> np.ndarray:
    """Rows of the bias table for [image; text]: the image's, two that cross, and the text's."""
    y, x = np.divmod(np.arange(grid**2), grid)
    place, rows = np.arange(TEXT_LENGTH - 1), (2 * grid - 1) ** 2 + 3
    image = np.pad((y[:, None] - y + grid - 1) * (2 * grid - 1) + x[:, None] - x + grid - 1, (1, 0))
    text = np.pad(place - place[:, None] + SPAN - 2, (1, 0))
    for index, end in ((image, rows), (text, 2 * SPAN)):
        index[0, :], index[:, 0], index[0, 0] = end - 3, end - 2, end - 1
    cross = np.full((TEXT_LENGTH, len(image)), rows)
    return np.block([[image, cross.T + 1], [cross, text + rows + 2]])
