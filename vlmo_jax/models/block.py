"""The one Transformer block, which is VLMo's Mixture-of-Modality-Experts (MoME)."""

from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.attention import Attention, Bias, Gate, Lengths, attend
from vlmo_jax.models.config import StackConfig
from vlmo_jax.models.layers import ACTIVATIONS, Compute, Hidden, dense, layer_norm
from vlmo_jax.models.rotary import Angles
from vlmo_jax.models.space_time import Clip
from vlmo_jax.models.tokens import LANGUAGE, VISION, VL, Segments

Gain = Float[Array, "..."] | float  # what a branch is multiplied by before it joins the stream


@dataclass(frozen=True)
class Route:
    """Which tokens a layer computes and where they go. It is known when the layer is traced."""

    segments: Segments
    outputs: range  # the tokens that it computes; all others are only keys and values
    clip: Clip | None  # with one, the layer also attends across time

    def select(self, x: Float[Array, "... tokens _"]) -> Float[Array, "... outputs _"]:
        """The computed tokens, or their rows of a bias or of the angles."""
        return x[..., self.outputs.start : self.outputs.stop : self.outputs.step, :]

    def experts(self) -> Segments:
        """The segments of the computed tokens."""
        expert_of_token = [name for name, length in self.segments for _ in range(length)]
        runs = groupby(expert_of_token[token] for token in self.outputs)
        return tuple((name, len(list(run))) for name, run in runs)

    def idle_modules(self) -> set[str]:
        """The parts of a block that this route never calls."""
        experts = {VISION, LANGUAGE, VL} - dict(self.experts()).keys()
        return experts if self.clip else experts | {"time_norm", "time_attention"}


class LayerInputs(NamedTuple):
    """The arrays that one layer reads beside the tokens."""

    bias: Bias
    angles: Angles | None
    lengths: Lengths
    gate: Gate
    survival: Float[Array, "batch branches"] | None  # stochastic depth: attention, then each expert


class Expert(nn.Module):
    """A feed-forward network with its norm and residual connection: x + gain * FFN(LN(x))."""

    config: StackConfig
    compute: Compute

    @nn.compact
    def __call__(self, x: Hidden, gain: Gain = 1.0) -> Hidden:
        config = self.config
        norm = layer_norm(config.norm_eps, "norm", self.compute.stream)
        y = x if config.post_norm else norm(x)
        y = self._hidden_layer(y)
        y = dense(config.width, self.compute, "down")(y)
        x = add_branch(x, y, gain)
        return norm(x) if config.post_norm else x

    def _hidden_layer(self, x: Hidden) -> Float[Array, "batch tokens mlp_width"]:
        up = dense(self.config.mlp_width, self.compute, "up")(x)
        if self.config.activation == "swiglu":
            return nn.silu(dense(self.config.mlp_width, self.compute, "gate")(x)) * up
        return ACTIVATIONS[self.config.activation](up)


class Block(nn.Module):
    """VLMo's "Mixture-of-Modality-Experts Transformer": shared attention, then experts.

        H' = H + MSA(LN(H))
        H  = H' + MoME-FFN(LN(H'))

    MoME-FFN sends each token to the expert of its modality. With one expert this is ViT's block,
    and with `post_norm`, which moves each norm behind its sum, it is BERT's.
    """

    config: StackConfig
    compute: Compute

    @nn.compact
    def __call__(self, x: Hidden, route: Route, inputs: LayerInputs) -> Hidden:
        post_norm = self.config.post_norm
        norm = layer_norm(self.config.norm_eps, "attention_norm", self.compute.stream)
        y = x + self._across_time(x, route.clip, inputs) if route.clip else x
        y = y if post_norm else norm(y)
        y = self._attention(y, route, inputs)
        x = add_branch(route.select(x), y, self._scale("attention_scale") * _survival(inputs, 0))
        x = norm(x) if post_norm else x
        return self._experts(x, route, inputs)

    def _across_time(self, x: Hidden, clip: Clip, inputs: LayerInputs) -> Hidden:
        """As in Frozen-in-Time, it reaches the output only through the next attention's input."""
        y = layer_norm(self.config.norm_eps, "time_norm", self.compute.stream)(x)
        time = Attention(self.config.heads, self.compute, zero_init=True, name="time_attention")
        return time(y, y, None, inputs.lengths, inputs.gate, clip.across_time)

    def _attention(self, x: Hidden, route: Route, inputs: LayerInputs) -> Hidden:
        config = self.config
        attention = Attention(
            config.heads, self.compute, config.causal, key_bias=config.key_bias, name="attention"
        )
        bias = None if inputs.bias is None else route.select(inputs.bias)
        angles = None if inputs.angles is None else (route.select(inputs.angles), inputs.angles)
        pattern = route.clip.across_space if route.clip else attend
        return attention(route.select(x), x, bias, inputs.lengths, inputs.gate, pattern, angles)

    def _experts(self, x: Hidden, route: Route, inputs: LayerInputs) -> Hidden:
        names, lengths = zip(*route.experts(), strict=True)
        scale = self._scale("expert_scale")
        # Left alone, XLA redoes the sums before the cut and the join in each kernel after them.
        settle = jax.lax.optimization_barrier if self.compute.cudnn and len(names) > 1 else _same
        parts = settle(jnp.split(x, list(accumulate(lengths[:-1])), axis=1))
        outputs = [
            Expert(self.config, self.compute, name=name)(part, scale * _survival(inputs, branch))
            for branch, (name, part) in enumerate(zip(names, parts, strict=True), start=1)
        ]
        return settle(jnp.concatenate(outputs, axis=1))

    def _scale(self, name: str) -> Gain:
        """LayerScale: a learned factor for each channel of a branch."""
        if not self.config.layer_scale:
            return 1.0
        init = nn.initializers.constant(self.config.layer_scale)
        return self.param(name, init, (self.config.width,))


def add_branch(x: Hidden, branch: Hidden, gain: Gain) -> Hidden:
    """The residual connection, which keeps the stream's type."""
    return (x + gain * branch).astype(x.dtype)


def _survival(inputs: LayerInputs, branch: int) -> Gain:
    return 1.0 if inputs.survival is None else inputs.survival[:, branch, None, None]


def _same(arrays: Any) -> Any:
    return arrays
