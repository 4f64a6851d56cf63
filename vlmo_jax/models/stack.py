"""A stack of blocks: which expert each layer uses, and which tokens it computes."""

from collections.abc import Callable
from itertools import groupby

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.attention import Bias, Gate
from vlmo_jax.models.block import Block, LayerInputs, Route
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import StackConfig
from vlmo_jax.models.layers import Hidden, Params, RowKeys, dropout_scale, layer_norm
from vlmo_jax.models.relative_bias import RelativeBias
from vlmo_jax.models.repeat import is_observed, run_traced_once
from vlmo_jax.models.rotary import Angles
from vlmo_jax.models.tokens import EVERY_TOKEN, VISION, VL, Positions, Segments, Tokens


class Stack(nn.Module):
    """The blocks `layer_0`, `layer_1` and so on, then a final norm.

    Between blocks the tokens are in `compute.stream`. After the norm they are float32.
    """

    config: StackConfig
    compute: Compute
    relative_bias: RelativeBias | None = None
    rotary: Callable[[Positions], Angles] | None = None

    def setup(self) -> None:
        self.norm = layer_norm(self.config.norm_eps)

    def finish(self, x: Hidden) -> Hidden:
        return self.norm(x) if self.config.final_norm else x.astype(jnp.float32)

    @nn.compact
    def __call__(
        self,
        tokens: Tokens,
        keys: RowKeys = None,
        *,
        until: int | None = None,
        outputs: slice = EVERY_TOKEN,
        joint: bool = False,
        gate: Gate = None,
        mask: Bias = None,
        slots: Positions | None = None,
    ) -> Hidden:
        """Runs the layers that `tokens` have yet to pass, and then the final norm.

        With `until`, it stops after that many layers, before any norm. The last layer computes
        only the tokens in `outputs`, since most heads read a single one. `joint` sends every token
        through the VL expert in the layers that have one. `mask` is added to each layer's scores.
        `slots` are the positions of a cache's keys, where the attentions have one.
        """
        config, count = self.config, tokens.count
        layers = range(tokens.depth, config.layers if until is None else until)
        if not layers:
            return self.finish(tokens.x) if until is None else tokens.x
        outputs = slice(*outputs.indices(count))
        tokens = tokens.replace(x=tokens.x.astype(self.compute.stream))
        if self.compute.cudnn and count % 2:
            tokens, mask = _one_token_longer(tokens, mask)
        biases = self._biases(tokens.positions, slots, mask, layers)
        angles = self.rotary(tokens.positions) if self.rotary else None
        survival = self._survival(keys, branches=1 + len(tokens.segments))
        first_with_time = config.layers - config.time_layers

        def route_of(layer: int) -> Route:
            last = layer == config.layers - 1 and not config.causal
            return Route(
                self._experts(tokens.segments, layer, joint),
                range(tokens.count)[outputs if last else EVERY_TOKEN],
                tokens.clip if layer >= first_with_time else None,
            )

        def inputs_of(layer: int) -> LayerInputs:
            own_survival = None if survival is None else survival[:, layer]
            return LayerInputs(biases[layer], angles, tokens.lengths, gate, own_survival)

        x = tokens.x
        for route, group in groupby(layers, route_of):
            inputs = {layer: inputs_of(layer) for layer in group}
            if tokens.clip and first_with_time in inputs:
                shape = config.frames, config.width
                x = tokens.clip.enter(x, self.param("times", nn.initializers.normal(0.5), shape))
            x = self._run(x, route, inputs)
        if layers.stop < config.layers:
            return x[:, :count]
        x = x[:, outputs] if config.causal else x
        return self.finish(x) if until is None else x

    def _run(self, x: Hidden, route: Route, inputs: dict[int, LayerInputs]) -> Hidden:
        """Consecutive layers that share a route."""
        if not is_observed(self):
            block = Block(self.config, self.compute, parent=None)
            params: list[Params] = [self.get_variable("params", f"layer_{n}") for n in inputs]
            return run_traced_once(block, route, x, params, list(inputs.values()))
        block_type = nn.remat(Block, static_argnums=(2,)) if self.compute.remat else Block
        for layer, own in inputs.items():
            x = block_type(self.config, self.compute, name=f"layer_{layer}")(x, route, own)
        return x

    def _experts(self, segments: Segments, layer: int, joint: bool) -> Segments:
        """Modality and depth pick the expert. There is no learned router."""
        tokens = sum(length for _, length in segments)
        if not self.config.experts:
            return ((VISION, tokens),)
        if joint and layer >= self.config.layers - self.config.vl_layers:
            return ((VL, tokens),)
        return segments

    def _biases(
        self, positions: Positions, slots: Positions | None, mask: Bias, layers: range
    ) -> dict[int, Bias]:
        if not self.relative_bias:
            return dict.fromkeys(layers, mask)
        biases = self.relative_bias(positions, positions if slots is None else slots, layers)
        return {
            layer: bias if mask is None else bias + mask
            for layer, bias in zip(layers, biases, strict=True)
        }

    def _survival(self, keys: RowKeys, branches: int) -> Float[Array, "batch layers _"] | None:
        """Stochastic depth, whose rate rises linearly from 0 in the first layer."""
        if keys is None or not self.config.drop_path:
            return None
        rates = jnp.linspace(0, self.config.drop_path, self.config.layers)[:, None]
        return dropout_scale(keys, rates, (self.config.layers, branches))


def _one_token_longer(tokens: Tokens, mask: Bias) -> tuple[Tokens, Bias]:
    """cuDNN trains on even lengths only. Padding here spares each layer's attention a copy."""
    if tokens.lengths is None:
        tokens = tokens.replace(lengths=jnp.full(len(tokens.x), tokens.count))
    longer = tokens.with_one_more(jnp.zeros_like(tokens.x[:, :1]))
    return longer, None if mask is None else jnp.pad(mask, ((0, 0), (0, 1), (0, 1)))
