"""A plain JAX training loop over a loaded model, with no trainer of ours.

python examples/plain_jax.py CHECKPOINT FOLDER OUT

FOLDER holds pictures that are named after their captions, such as "a red circle.png".
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import optax

import vlmo_jax


def fine_tune(model, pictures, captions, steps=20, learning_rate=1e-4, temperature=0.05):
    pixels, tokens = model.preprocess(pictures), model.tokenize(captions)
    optimizer = optax.adam(learning_rate)

    def loss(params, pixels, tokens):
        images, texts = model.encode_images(params, pixels), model.encode_texts(params, tokens)
        logits = images @ texts.T / temperature
        labels = jnp.arange(len(logits))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(params, state, pixels, tokens):
        value, gradients = jax.value_and_grad(loss)(params, pixels, tokens)
        updates, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, updates), state, value

    params, state = model.params, optimizer.init(model.params)
    for number in range(1, steps + 1):
        params, state, value = step(params, state, pixels, tokens)
        print(f"step {number}: loss {value:.3f}")
    return model.with_params(params)


if __name__ == "__main__":
    checkpoint, folder, out = sys.argv[1:]
    pictures = sorted(Path(folder).iterdir())
    tuned = fine_tune(vlmo_jax.load(checkpoint), pictures, [file.stem for file in pictures])
    tuned.save(out)
