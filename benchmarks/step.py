"""Times VLMo's pre-training step on random inputs.

    python benchmarks/step.py [--size=base] [--batch_size=N]

It needs only jax, flax, optax, einops and jaxtyping, and no install of this project.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from vlmo_jax.models.attention import choose_compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import Model
from vlmo_jax.models.sizes import SIZES, vlmo
from vlmo_jax.objectives.loss import LossConfig
from vlmo_jax.training.optimizer import OptimizerConfig
from vlmo_jax.training.sharding import by_row, make_mesh
from vlmo_jax.training.step import make_init, make_step


def random_batch(config: ModelConfig, rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    side, text = config.vision_side.image_size, config.text_side
    tokens = rng.integers(text.vocab_size, size=(rows, text.length), dtype=np.int32)
    masked = round(0.15 * text.length)
    return {
        "frames": rng.integers(256, size=(rows, 1, side, side, 3), dtype=np.uint8),
        "tokens": tokens,
        "lengths": rng.integers(masked, text.length + 1, size=rows, dtype=np.int32),
        "picture_id": np.arange(rows),
        "text_id": np.arange(rows),
        "masked_tokens": tokens,
        "masked_positions": np.tile(np.arange(masked), (rows, 1)),
        "masked_labels": tokens[:, :masked],
    }


def peak_bytes() -> int:
    """Of the first accelerator, or of this process on a CPU."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["peak_bytes_in_use"]
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="base")
    parser.add_argument("--image_size", type=int, default=224)
    parser.add_argument("--batch_size", type=int, help="global; default 2 per CPU, 32 per chip")
    parser.add_argument("--steps", type=int, help="timed steps; default 3 on a CPU, else 20")
    parser.add_argument("--dtype", choices=["auto", "float32", "bfloat16"], default="auto")
    flags = parser.parse_args()
    mesh, cpu = make_mesh(), jax.default_backend() == "cpu"
    rows = flags.batch_size or mesh.size * (2 if cpu else 32)
    steps = flags.steps or (3 if cpu else 20)
    if rows % mesh.size:
        parser.error(f"--batch_size must be a multiple of the {mesh.size} devices")

    config = vlmo(SIZES[flags.size], flags.image_size, drop_path=0.1)
    model = Model(config, choose_compute(flags.dtype))
    loss = LossConfig((("itc", 1.0), ("itm", 1.0), ("mlm", 0.25)))
    optimizer = OptimizerConfig(learning_rate=2e-4, steps=1000)
    state = make_init(model, optimizer, mesh)(0, {})
    batch = jax.device_put(random_batch(config, rows), by_row(mesh))

    start = time.perf_counter()
    step = make_step(model, loss, optimizer, mesh).lower(state, batch, 0).compile()
    compile_seconds = time.perf_counter() - start
    # Counted on XLA's attention, because the compiler cannot see inside cuDNN's kernel.
    plain = make_step(Model(config), loss, optimizer, mesh).trace(state, batch, 0)
    flops = plain.lower(lowering_platforms=("cpu",)).cost_analysis()["flops"]

    state, _ = jax.block_until_ready(step(state, batch, 0))
    start = time.perf_counter()
    for _ in range(steps):
        state, metrics = step(state, batch, 0)
    jax.block_until_ready(state)
    seconds = (time.perf_counter() - start) / steps

    print(f"VLMo-{flags.size}, batch {rows}, {mesh.size} x {jax.devices()[0].device_kind}")
    print(f"{model.compute}, compiled in {compile_seconds:.0f} s, loss {metrics['loss']:.3f}")
    print(f"samples a second  {rows / seconds:.2f}")
    print(f"GFLOP a sample    {flops / rows / 1e9:.1f}")
    print(f"achieved TFLOP/s  {flops / seconds / 1e12:.3f}")
    print(f"peak memory, GiB  {peak_bytes() / 2**30:.2f}")


if __name__ == "__main__":
    main()
