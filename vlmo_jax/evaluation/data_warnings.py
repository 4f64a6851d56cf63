"""What in a split would make its scores mislead."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from vlmo_jax.evaluation.tasks import Gallery, Visuals
from vlmo_jax.pipeline.tokenizer import Tokenizer


class Finding(NamedTuple):
    """A figure for the scores' file, and the warning that explains it."""

    key: str
    value: float
    message: str


def unreadable_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> list[Finding]:
    unreadable = [text for text in texts if tokenizer.unreadable(text)]
    if not unreadable:
        return []
    message = (
        f"The model's tokenizer cannot read {len(unreadable):,} of the {len(texts):,} texts, the "
        f"first being {unreadable[0]!r:.80}. Such texts look alike to it, so their scores say "
        "nothing. Use a model that knows their language."
    )
    return [Finding("texts_unreadable", 100 * len(unreadable) / len(texts), message)]


def duplicate_visuals(visuals: Visuals, consequence: str) -> list[Finding]:
    groups = _repeated(visuals.fingerprints, range(len(visuals.fingerprints)))
    if not groups:
        return []
    first, second = (visuals.texts[number].id for number in groups[0][:2])
    count = sum(map(len, groups))
    message = (
        f"{count:,} pictures or clips have a copy in the split, the first being {first!r:.80} and "
        f"{second!r:.80}. {consequence}"
    )
    return [Finding("duplicate_visuals", count, message)]


def duplicate_captions(tokenizer: Tokenizer, gallery: Gallery) -> list[Finding]:
    """Captions that are the same to the model, and that do not count as each other's matches."""
    tokens = (tokenizer(caption).tokens.tobytes() for caption in gallery.captions)
    groups = _repeated(tokens, gallery.texts.labels.indices.tolist())
    if not groups:
        return []
    count = sum(map(len, groups))
    message = (
        f"{count:,} of the {len(gallery.captions):,} captions are the same to the model as a "
        f"caption of another picture, the first being {gallery.captions[groups[0][0]]!r:.80}. "
        "Only one of those pictures can come first, so no model can score 100. "
        "--positives=caption counts captions that are spelt alike as matches."
    )
    return [Finding("duplicate_texts", count, message)]


def duplicate_classes(tokenizer: Tokenizer, names: Sequence[str]) -> list[Finding]:
    tokens = (tokenizer(name).tokens.tobytes() for name in names)
    groups = _repeated(tokens, range(len(names)))
    if not groups:
        return []
    first, second = (names[number] for number in groups[0][:2])
    count = sum(map(len, groups))
    message = (
        f"{count:,} classes have a name that is the same to the model as another's, the first "
        f"being {first!r:.80} and {second!r:.80}. They tie, so the model can only guess. Give them "
        "different names with --class_names."
    )
    return [Finding("duplicate_classes", count, message)]


def _repeated(values: Iterable[Hashable], owners: Sequence[int]) -> list[list[int]]:
    """The places of each value that more than one owner has."""
    places = defaultdict(list)
    for place, value in enumerate(values):
        places[value].append(place)
    return [group for group in places.values() if len({owners[place] for place in group}) > 1]
