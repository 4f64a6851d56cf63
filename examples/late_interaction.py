"""A similarity of one's own: late interaction over tokens, as in ColBERT and FILIP.

vlmo train --config=examples/late_interaction.py --workdir=runs/late
vlmo eval --config=examples/late_interaction.py --checkpoint=runs/late:best --dataset=scenes
"""

import flax.linen as nn
import jax.numpy as jnp

import vlmo_jax
from vlmo_jax.configs import demo


def unit(x):
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)


class LateInteraction(vlmo_jax.SimilarityObjective):
    """s(text, picture) = the mean, over the words, of each word's cosine with its best patch."""

    name = "late"

    def heads(self, config):
        return {"patch_head": nn.Dense(32), "word_head": nn.Dense(32)}

    def embed_images(self, model, frames, keys):
        return unit(model.patch_head(model.visual_tokens(frames, keys)))

    def embed_texts(self, model, tokens, lengths, keys):
        words = unit(model.word_head(model.text_tokens(tokens, lengths, keys)))
        is_word = jnp.arange(tokens.shape[1]) < lengths[:, None]  # the rest is padding
        return words, is_word / lengths[:, None]

    def similarity(self, model, texts, images):
        words, shares = texts
        best = jnp.einsum("twd,ipd->tiwp", words, images).max(axis=-1)
        return jnp.einsum("tiw,tw->ti", best, shares)


def get_config():
    config = demo.get_config()
    config.loss.update(itc=0.0, itm=0.0, mlm=0.0)  # keep itc to have vectors for an index, too
    config.objectives = [(1.0, LateInteraction())]
    return config
