"""The one Transformer block, which is VLMo's Mixture-of-Modality-Experts, and a stack of them."""

from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.attention import Attention, Bias, Gate, Lengths, attend
from vlmo_jax.models.config import StackConfig
from vlmo_jax.models.layers import (
    ACTIVATIONS,
    Compute,
    Hidden,
    Params,
    RowKeys,
    dense,
    dropout_scale,
    layer_norm,
)
from vlmo_jax.models.space_time import Clip

VISION, LANGUAGE, VL = "vision", "language", "vl"
Segments = tuple[tuple[str, int], ...]  # (expert, length), in the order of the sequence
EVERY_TOKEN, FIRST_TOKEN, LAST_TOKEN = slice(None), slice(0, 1), slice(-1, None)
TIME_SUBLAYER = {"time_norm", "time_attention"}


class Form(NamedTuple):
    """What a layer does, apart from its weights."""

    segments: Segments
    outputs: tuple[int, ...]  # the start, stop and stride of the tokens that it computes
    clip: Clip | None


class Expert(nn.Module):
    """A feed-forward with its own norm and its residual connection."""

    config: StackConfig
    compute: Compute

    @nn.compact
    def __call__(self, x: Hidden, gain: Float[Array, "..."] | float = 1.0) -> Hidden:
        config = self.config
        norm = layer_norm(config.norm_eps, "norm")
        y = dense(config.mlp_width, self.compute, "up")(x if config.post_norm else norm(x))
        y = dense(config.width, self.compute, "down")(ACTIVATIONS[config.activation](y))
        x = x + gain * y
        return norm(x) if config.post_norm else x


class Block(nn.Module):
    """Attention shared by all tokens, then each segment through its own expert."""

    config: StackConfig
    compute: Compute

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        form: Form,
        bias: Bias,
        survival: Float[Array, "batch branches"] | None,
        lengths: Lengths,
        gate: Gate,
    ) -> Hidden:
        config, outputs, clip = self.config, slice(*form.outputs), form.clip
        norm = layer_norm(config.norm_eps, "attention_norm")
        attention = Attention(config.heads, self.compute, config.causal, name="attention")
        attention_scale, expert_scale = self._scale("attention_scale"), self._scale("expert_scale")

        def stochastic_depth(branch: int) -> Float[Array, "batch 1 1"] | float:
            return 1.0 if survival is None else survival[:, branch, None, None]

        y = x
        if clip:  # time reaches the output only through attention's input
            time = Attention(config.heads, self.compute, zero_init=True, name="time_attention")
            u = layer_norm(config.norm_eps, "time_norm")(x)
            y = x + time(u, u, None, lengths, gate, clip.across_time)
        y = y if config.post_norm else norm(y)
        bias = None if bias is None else bias[:, outputs]
        y = attention(y[:, outputs], y, bias, lengths, gate, clip.across_space if clip else attend)
        x = x[:, outputs] + attention_scale * stochastic_depth(0) * y
        x = norm(x) if config.post_norm else x

        expert_of_token = [name for name, length in form.segments for _ in range(length)][outputs]
        parts, start = [], 0
        for branch, (name, run) in enumerate(groupby(expert_of_token), start=1):
            stop = start + len(list(run))
            expert = Expert(config, self.compute, name=name)
            parts.append(expert(x[:, start:stop], expert_scale * stochastic_depth(branch)))
            start = stop
        return jnp.concatenate(parts, axis=1)

    def _scale(self, name: str) -> Float[Array, "width"] | float:
        if not self.config.layer_scale:
            return 1.0
        init = nn.initializers.constant(self.config.layer_scale)
        return self.param(name, init, (self.config.width,))


@partial(jax.jit, static_argnums=(0, 1))
def _apply(block: Block, form: Form, params: Params, x: Hidden, *inputs: Array | None) -> Any:
    """Jitted so that layers of one form are traced once, which is most of a warm restart."""
    return block.apply({"params": params}, x, form, *inputs)


class Stack(nn.Module):
    config: StackConfig
    compute: Compute

    def setup(self) -> None:
        self.norm = layer_norm(self.config.norm_eps)

    def finish(self, x: Hidden) -> Hidden:
        return self.norm(x) if self.config.final_norm else x

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        segments: Segments,
        bias: Float[Array, "layers heads tokens tokens"] | None = None,
        lengths: Lengths = None,
        keys: RowKeys = None,
        layers: slice = slice(None),
        joint: bool = False,
        outputs: slice = EVERY_TOKEN,
        gate: Gate = None,
        clip: Clip | None = None,
    ) -> Hidden:
        """Runs `layers`, and the final norm if they reach the top.

        `joint` sends every token through the VL expert in the layers that have one. The last
        layer computes only the tokens in `outputs`, since most heads read a single one. With
        `clip`, the rows are frames, which meet in the layers that have time.
        """
        config = self.config
        batch, tokens, _ = x.shape
        outputs = slice(*outputs.indices(tokens))
        if self.compute.cudnn and tokens % 2:  # cuDNN trains on even lengths only
            x = jnp.pad(x, ((0, 0), (0, 1), (0, 0)))
            bias = None if bias is None else jnp.pad(bias, ((0, 0), (0, 0), (0, 1), (0, 1)))
            lengths = jnp.full(batch, tokens) if lengths is None else lengths
            segments = (*segments[:-1], (segments[-1][0], segments[-1][1] + 1))

        survival = None
        if keys is not None and config.drop_path:
            rates = jnp.linspace(0, config.drop_path, config.layers)[:, None]
            survival = dropout_scale(keys, rates, (config.layers, 1 + len(segments)))

        first_with_time = config.layers - config.time_layers

        def form(layer: int) -> Form:
            last = layer == config.layers - 1 and not config.causal
            return Form(
                self._route(segments, layer, joint),
                (outputs if last else EVERY_TOKEN).indices(x.shape[1]),
                clip if layer >= first_with_time else None,
            )

        chosen = range(config.layers)[layers]
        for alike, group in groupby(chosen, form):
            numbers = list(group)
            if clip and numbers[0] == first_with_time:
                shape = config.frames, config.width
                x = clip.enter(x, self.param("times", nn.initializers.normal(0.5), shape))
            own = [
                (None if bias is None else bias[n], None if survival is None else survival[:, n])
                for n in numbers
            ]
            x = self._run_alike(x, alike, dict(zip(numbers, own, strict=True)), lengths, gate)
        if config.layers - 1 in chosen:
            return self.finish(x[:, outputs] if config.causal else x)
        return x[:, :tokens]

    def _run_alike(
        self, x: Hidden, form: Form, layers: dict[int, tuple], lengths: Lengths, gate: Gate
    ) -> Hidden:
        """Layers of one form, each with its own bias and survival. Under remat they are a loop."""
        if self.is_initializing() or self.is_mutable_collection("intermediates"):
            for number, (bias, survival) in layers.items():
                block = Block(self.config, self.compute, name=f"layer_{number}")
                x = block(x, form, bias, survival, lengths, gate)
            return x

        block, experts = Block(self.config, self.compute, parent=None), dict(form.segments)
        idle = {VISION, LANGUAGE, VL} - experts.keys() | (set() if form.clip else TIME_SUBLAYER)
        stored: list[Params] = [self.get_variable("params", f"layer_{n}") for n in layers]
        used = ({name: each[name] for name in each.keys() - idle} for each in stored)
        inputs = list(zip(used, layers.values(), strict=True))

        def run(x: Hidden, layer: tuple[Params, tuple]) -> tuple[Hidden, None]:
            return _apply(block, form, layer[0], x, *layer[1], lengths, gate), None

        if self.compute.remat and len(inputs) > 1:
            stacked = jax.tree.map(lambda *each: jnp.stack(each), *inputs)
            return jax.lax.scan(jax.checkpoint(run, prevent_cse=False), x, stacked)[0]
        for layer in inputs:
            x, _ = (jax.checkpoint(run) if self.compute.remat else run)(x, layer)
        return x

    def _route(self, segments: Segments, layer: int, joint: bool) -> Segments:
        """Modality and depth pick the expert. There is no learned router."""
        tokens = sum(length for _, length in segments)
        if not self.config.experts:
            return ((VISION, tokens),)
        if joint and layer >= self.config.layers - self.config.vl_layers:
            return ((VL, tokens),)
        return segments
