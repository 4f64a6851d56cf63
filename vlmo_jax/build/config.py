"""Every config key, with its default. docs/configs.md explains them."""

from dataclasses import asdict, fields
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from vlmo_jax.errors import unknown
from vlmo_jax.models.sizes import SIZES, Size

TERMS = ("itc", "ftc", "tag", "mask", "itm", "mlm", "mim", "vqa", "nlvr2")


def base_config(size: str | None = None) -> ConfigDict:
    """The defaults for a VLMo of a named size or, with none, for whatever `init_from` holds."""
    if size is not None and size not in SIZES:
        raise unknown("preset", size, SIZES)
    shape = asdict(SIZES[size]) if size else {f.name: placeholder(f.type) for f in fields(Size)}
    config = ConfigDict(
        {
            "dataset": "",
            "data_dir": "",
            "steps": 0,
            "epochs": 0.0,
            "batch_size": 1024,
            "learning_rate": 2e-4,
            "image_size": placeholder(int),
            "augment": True,
            "seed": 0,
            "init_from": "",
            "init_text_from": "",
            "answers": "",
            "tokenizer": "google-bert/bert-base-uncased",
            "log_every": 50,
            "eval_every": 1000,
            "checkpoint_every": 1000,
            "keep_checkpoints": 3,
            "workers": placeholder(int),
            "dtype": "auto",
            "sharding": "data",
            "shard_group": 0,
            "remat": False,
            "accumulation": 1,
            "deterministic": False,
            "model": {
                **shape,
                "text_length": placeholder(int),
                "text_pooling": placeholder(str),
                "embedding_width": placeholder(int),
                "projections": "linear",
                "temperature": placeholder(float),
                "experts": True,
                "second_itc": True,
                "drop_path": 0.0,
                "learned_vocab_size": 4096,
                "codebook_size": 8192,
                "min_answer_count": 9,
            },
            "scene_text": {
                "layers": placeholder(int),
                "encoder_layers": placeholder(int),
                "length": placeholder(int),
                "gated": placeholder(bool),
                "ranking": placeholder(str),
            },
            "video": {
                "frames": placeholder(int),
                "layers": placeholder(int),
                "inflation": "zeros",
            },
            "objects": {
                "count": 10,
                "drop": 0.2,
                "shift": True,
                "shrink": True,
                "tags": "alone",
                "visual": "clip",
                "symmetric": False,
            },
            "loss": dict.fromkeys(TERMS, 0.0),
            "negatives": {"hard": True, "group": 0, "mask_duplicates": True},
            "augmentation": {"min_area": 0.5, "flip": True, "randaugment": True},
            "optimizer": {
                "warmup": 0.1,
                "decay": "linear",
                "weight_decay": 0.01,
                "beta2": 0.98,
                "clip_norm": 0.0,
                "rate_multipliers": (),
                "freeze": (),
                "freeze_layers": 0,
            },
        }
    )
    return config.lock()


def flat(config: ConfigDict) -> dict[str, Any]:
    """By dotted key, as on the command line."""
    return flatten_dict(config.to_dict(), sep=".")
