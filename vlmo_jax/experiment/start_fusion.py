"""Gives two towers their fusion layers, and finds the words and answers that those may give."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.media.clips import default_frames
from vlmo_jax.models.config import FusionConfig, ModelConfig, StackConfig
from vlmo_jax.pipeline.answers import count_answers, no_answers, normalise
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.record import Question, Record
from vlmo_jax.pipeline.signs import sign_slots
from vlmo_jax.pipeline.tokenizer import Tokenizer

HEAD_DEPTH = 64
WIDTH, GRID, TEXT_LENGTH, SIGN_SLOTS = 256, 7, 32, 32  # where neither config nor checkpoint says
RECORDS_READ = 200_000  # of each dataset, for its words


def with_fusion_layers(
    model: ModelConfig, earlier: FusionConfig | None, settings: Settings, splits: Sequence[Split]
) -> ModelConfig:
    """`earlier` is the checkpoint's, whose sizes hold."""
    options = settings.fusion
    if not options.layers:
        return model
    if model.is_mome:
        raise UserError(
            "A VLMo's one stack is its fusion encoder already. Set fusion.layers=0, or start from "
            "two towers."
        )
    fusion = _agreeing(earlier, settings) if earlier else _fresh(model, settings)
    if options.scene_text is None:
        has_signs = any(split.has_scene_text for split in splits)
        slots = fusion.sign_slots or (SIGN_SLOTS if has_signs else 0)
    else:
        slots = options.scene_text
    has_clips = any(split.has_clips for split in splits) and not settings.loss["nlvr2"]
    clips = default_frames(model.vision) if has_clips else 0
    fusion = replace(
        fusion,
        stack=replace(fusion.stack, drop_path=options.drop_path),
        dropout=options.dropout,
        sign_slots=slots,
        frames=settings.video.frames or clips or fusion.frames,
    )
    return replace(model, fusion=fusion)


def _fresh(model: ModelConfig, settings: Settings) -> FusionConfig:
    options, width = settings.fusion, settings.fusion.width or WIDTH
    heads = max(1, width // HEAD_DEPTH)
    if width % heads:
        raise UserError(f"fusion.width must be a multiple of {HEAD_DEPTH}, not {width}.")
    stack = StackConfig(width, options.layers, heads, 2 * width, vl_layers=options.layers)
    grid = options.grid or min(GRID, model.vision_side.grid)
    length = min(options.text_length or TEXT_LENGTH, model.text_side.length)
    return FusionConfig(stack, grid, length, text_tower=options.text_tower is not False)


def _agreeing(fusion: FusionConfig, settings: Settings) -> FusionConfig:
    sizes = {"layers": fusion.stack.layers, "width": fusion.stack.width}
    sizes |= {key: getattr(fusion, key) for key in ("grid", "text_length", "text_tower")}
    for key, theirs in sizes.items():
        ours = getattr(settings.fusion, key)
        if ours not in (None, theirs) and not settings.is_presets(f"fusion.{key}"):
            raise UserError(f"fusion.{key} is {ours}, but {settings.init_from} has {theirs}.")
    return fusion


def with_words(model: ModelConfig, tokenizer: Tokenizer, splits: Sequence[Split]) -> ModelConfig:
    """The tokens that it may write: the checkpoint's, and then the captions', the commonest first.

    `vlmo plan` has no data, and takes the whole vocabulary.
    """
    assert model.fusion
    slots = model.fusion.sign_slots
    counts = Counter([tokenizer.markers.end] if splits else range(tokenizer.vocab_size))
    for record in (record for split in splits for record in islice(split, RECORDS_READ)):
        # The pointer gives what a caption quotes of a sign, so that needs no word of its own.
        signs = sign_slots(record.scene_text, tokenizer, slots) if slots else []
        quotable = {slot.token for slot in signs}
        for tokens, length, _ in map(tokenizer, record.captions):
            counts.update(token for token in tokens[:length].tolist() if token not in quotable)
    words = dict.fromkeys([*model.fusion.words, *(token for token, _ in counts.most_common())])
    return replace(model, fusion=replace(model.fusion, words=tuple(words)))


def fusion_answers(
    model: ModelConfig, earlier: Sequence[str], splits: Sequence[Split], min_count: int
) -> tuple[str, ...]:
    """Those of the data, the commonest first, and then the checkpoint's others."""

    def to_learn(record: Record) -> list[Question]:
        """The pointer gives an answer that stands on a sign, so that needs no class."""
        words = record.scene_text if model.sign_slots else ()
        on_signs = {normalise(part) for word in words for part in word.text.split()}
        return [each for each in record.questions if normalise(each.answer) not in on_signs]

    counts = count_answers(x for split in splits for record in split for x in to_learn(record))
    common = [answer for answer, count in counts.most_common() if count >= min_count]
    if earlier and set(common) <= set(earlier):
        return tuple(earlier)
    if not common and not model.sign_slots:
        raise no_answers(min_count)
    return tuple(dict.fromkeys([*common, *earlier])) or ("unanswerable",)  # where there is no sign
