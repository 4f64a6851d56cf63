"""A stack of blocks: which expert each layer uses, and which tokens it computes."""

from itertools import groupby

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.attention import Gate, Lengths
from vlmo_jax.models.block import LANGUAGE, VISION, VL, Block, Expert, LayerInputs, Route, Segments
from vlmo_jax.models.config import StackConfig
from vlmo_jax.models.layers import Compute, Hidden, Params, RowKeys, dropout_scale, layer_norm
from vlmo_jax.models.repeat import is_observed, run_traced_once
from vlmo_jax.models.space_time import Clip

__all__ = ["LANGUAGE", "VISION", "VL", "Block", "Expert", "Stack"]

EVERY_TOKEN, FIRST_TOKEN, LAST_TOKEN = slice(None), slice(0, 1), slice(-1, None)
Biases = Float[Array, "layers *batch heads tokens keys"] | None


class Stack(nn.Module):
    """The blocks `layer_0`, `layer_1` and so on, then a final norm.

    Between blocks the tokens are in `compute.stream`. After the last they are float32.
    """

    config: StackConfig
    compute: Compute

    def setup(self) -> None:
        self.norm = layer_norm(self.config.norm_eps)

    def finish(self, x: Hidden) -> Hidden:
        return self.norm(x) if self.config.final_norm else x.astype(jnp.float32)

    @nn.compact
    def __call__(
        self,
        x: Hidden,
        segments: Segments,
        bias: Biases = None,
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
        config, tokens = self.config, x.shape[1]
        outputs = slice(*outputs.indices(tokens))
        x = x.astype(self.compute.stream)
        if self.compute.cudnn and tokens % 2:
            x, segments, bias, lengths = _one_token_longer(x, segments, bias, lengths)
        survival = self._survival(keys, branches=1 + len(segments))
        first_with_time = config.layers - config.time_layers

        def route_of(layer: int) -> Route:
            last = layer == config.layers - 1 and not config.causal
            return Route(
                self._experts(segments, layer, joint),
                range(x.shape[1])[outputs if last else EVERY_TOKEN],
                clip if layer >= first_with_time else None,
            )

        def inputs_of(layer: int) -> LayerInputs:
            own_bias = None if bias is None else bias[layer]
            own_survival = None if survival is None else survival[:, layer]
            return LayerInputs(own_bias, lengths, gate, own_survival)

        chosen = range(config.layers)[layers]
        for route, group in groupby(chosen, route_of):
            inputs = {layer: inputs_of(layer) for layer in group}
            if clip and first_with_time in inputs:
                shape = config.frames, config.width
                x = clip.enter(x, self.param("times", nn.initializers.normal(0.5), shape))
            x = self._run(x, route, inputs)
        if config.layers - 1 in chosen:
            return self.finish(x[:, outputs] if config.causal else x)
        return x[:, :tokens]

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

    def _survival(self, keys: RowKeys, branches: int) -> Float[Array, "batch layers _"] | None:
        """Stochastic depth, whose rate rises linearly from 0 in the first layer."""
        if keys is None or not self.config.drop_path:
            return None
        rates = jnp.linspace(0, self.config.drop_path, self.config.layers)[:, None]
        return dropout_scale(keys, rates, (self.config.layers, branches))


def _one_token_longer(
    x: Hidden, segments: Segments, bias: Biases, lengths: Lengths
) -> tuple[Hidden, Segments, Biases, Lengths]:
    """cuDNN trains on even lengths only. Padding here spares each layer's attention a copy."""
    batch, tokens, _ = x.shape
    last_expert, last_length = segments[-1]
    return (
        jnp.pad(x, ((0, 0), (0, 1), (0, 0))),
        (*segments[:-1], (last_expert, last_length + 1)),
        None if bias is None else jnp.pad(bias, ((0, 0), (0, 0), (0, 1), (0, 1))),
        jnp.full(batch, tokens) if lengths is None else lengths,
    )
