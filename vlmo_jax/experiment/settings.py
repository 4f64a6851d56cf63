"""Every config key, with its default and its limits. docs/configs.md explains them.

`base_config` is made from these classes, and `read_settings` fills them by name. A key that is None
takes its value from the checkpoint that the run starts from.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from vlmo_jax.distributed.sharding import SHARDINGS
from vlmo_jax.experiment.lora import LoraOptions
from vlmo_jax.experiment.optimizer import OptimizerOptions
from vlmo_jax.media.clips import MAX_FRAMES
from vlmo_jax.models.config import RANKINGS
from vlmo_jax.models.hardware import DTYPES
from vlmo_jax.objectives.base import Objective
from vlmo_jax.objectives.loss import BUILT_IN
from vlmo_jax.objectives.pairs import NegativeOptions
from vlmo_jax.options import option
from vlmo_jax.pipeline.augment import Augmentation
from vlmo_jax.pipeline.objects import ObjectOptions
from vlmo_jax.pretrained.resize import INFLATIONS


@dataclass(frozen=True)
class ModelOptions:
    """The keys `model.*`. A named size sets the first seven."""

    width: int | None = option(None, low=1)
    layers: int | None = option(None, low=1)
    heads: int | None = option(None, low=1)
    vl_layers: int | None = None
    patch_size: int | None = option(None, low=1)
    relative_bias: bool | None = None
    layer_scale: float | None = None

    text_length: int | None = option(None, low=3)
    text_pooling: str | None = option(None, choices=("first", "last", "mean"))
    embedding_width: int | None = None
    projections: str = option("linear", choices=("linear", "frozen_in_time"))
    temperature: float | None = option(None, low=0.001)
    experts: bool = True
    second_itc: bool = True
    drop_path: float = option(0.0, high=0.99)
    patch_dropout: float = option(0.0, high=0.99)
    learned_vocab_size: int = 4096
    codebook_size: int = option(8192, low=2)
    min_answer_count: int = 9


@dataclass(frozen=True)
class FusionOptions:
    """The keys `fusion.*`."""

    layers: int = 0
    width: int | None = option(None, low=1)
    grid: int | None = option(None, low=1)
    text_length: int | None = option(None, low=3)
    text_tower: bool | None = None
    scene_text: int | None = option(None, high=512)
    dropout: float = option(0.3, high=0.99)
    drop_path: float = option(0.1, high=0.99)


@dataclass(frozen=True)
class SceneTextOptions:
    """The keys `scene_text.*`."""

    layers: int | None = None
    encoder_layers: int | None = option(None, low=1)
    length: int | None = option(None, low=3)
    gated: bool | None = None
    ranking: str | None = option(None, choices=RANKINGS)
    late: bool | None = None
    prompt: str | None = None
    gain: float | None = option(None, low=0.001, high=100)


@dataclass(frozen=True)
class VideoOptions:
    """The keys `video.*`."""

    frames: int | None = option(None, low=1, high=MAX_FRAMES)
    layers: int | None = None
    inflation: str = option("zeros", choices=INFLATIONS)


@dataclass(frozen=True)
class Settings:
    """A config that has been read and checked."""

    dataset: str = ""
    data_dir: str = ""
    steps: int = 0
    epochs: float = 0.0
    min_steps: int = 0
    batch_size: int = option(1024, low=1)
    learning_rate: float = 2e-4
    image_size: int | None = None
    augment: bool = True
    label_smoothing: float = option(0.0, high=0.99)
    seed: int = option(0, high=2**31 - 1)

    init_from: str = ""
    init_text_from: str = ""
    teacher: str = ""
    answers: str = ""
    tokenizer: str = "google-bert/bert-base-uncased"

    log_every: int = option(50, low=1)
    eval_every: int = 1000
    headline: str = ""
    patience: int = 0
    checkpoint_every: int = 1000
    keep_checkpoints: int = option(3, low=1)

    workers: int | None = None
    dtype: str = option("auto", choices=DTYPES)
    sharding: str = option("data", choices=SHARDINGS)
    shard_group: int = 0
    remat: bool | None = None  # if not set, this and the next are chosen so that the step fits
    accumulation: int | None = option(None, low=1)
    deterministic: bool = False
    cache_frozen: bool = False

    model: ModelOptions = field(default_factory=ModelOptions)
    fusion: FusionOptions = field(default_factory=FusionOptions)
    scene_text: SceneTextOptions = field(default_factory=SceneTextOptions)
    video: VideoOptions = field(default_factory=VideoOptions)
    objects: ObjectOptions = field(default_factory=ObjectOptions)
    loss: Mapping[str, float] = field(default_factory=lambda: {x.name: 0.0 for x in BUILT_IN})
    negatives: NegativeOptions = field(default_factory=NegativeOptions)
    augmentation: Augmentation = field(default_factory=Augmentation)
    optimizer: OptimizerOptions = field(default_factory=OptimizerOptions)
    lora: LoraOptions = field(default_factory=LoraOptions)

    # A config holds a list of each, or a function of the config that gives one.
    objectives: tuple[tuple[float, Objective], ...] = field(default=(), metadata={"code": True})
    evaluators: tuple[Callable[..., Any], ...] = field(default=(), metadata={"code": True})
    callbacks: tuple[Callable[..., Any], ...] = field(default=(), metadata={"code": True})

    # The values that a shipped config or a named size gave, as pairs of a dotted key and a value.
    from_preset: tuple[tuple[str, Any], ...] | None = field(default=None, metadata={"code": True})

    # The keys that a config file has added, by dotted name. This is no key itself.
    own_keys: Mapping[str, Any] = field(default_factory=dict, metadata={"key": False})

    def is_presets(self, key: str) -> bool:
        """Whether a preset gave the key its value. Only such a value may give way to another."""
        return (key, attrgetter(key)(self)) in (self.from_preset or ())
