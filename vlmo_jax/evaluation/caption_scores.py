"""CIDEr and BLEU-4, as the COCO captioning benchmark's pycocoevalcap computes them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, geometric_mean

Words = Sequence[str]
Gram = tuple[str, ...]

ORDERS = (1, 2, 3, 4)  # the lengths of the n-grams
LENGTH_DEVIATION = 6.0  # sigma of CIDEr's penalty, in words
COCO_ID = re.compile(r"([1-9][0-9]{0,17})|(?:COCO_[a-z]+[0-9]{4}_)?([0-9]{12})(?:\.jpg)?")


def words_of(text: str) -> list[str]:
    """In lower case and without accents, as BERT's tokenizer writes. Punctuation parts words."""
    letters = unicodedata.normalize("NFD", text.lower())
    kept = (c for c in letters if unicodedata.category(c) != "Mn")
    return "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in kept).split()


def coco_image_id(record_id: str) -> int | str:
    """The number by which COCO's tools know a picture, if the record has one. Else its own id."""
    found = COCO_ID.fullmatch(record_id)
    return int(found[1] or found[2]) if found else record_id


def _grams(words: Words, n: int) -> Counter[Gram]:
    return Counter(tuple(words[start : start + n]) for start in range(len(words) - n + 1))


def cider(captions: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[float]:
    """Each caption's CIDEr-D (Vedantam et al., arXiv 1411.5726), from 0 to 10.

        10 · mean over references r and orders n of
            exp(-(|c| - |r|)² / 2 sigma²) · min(g_n(c), g_n(r)) · g_n(r) / (‖g_n(c)‖ ‖g_n(r)‖)

    g_n counts a text's n-grams, each weighted by log(pictures / pictures whose references have it).
    """
    pictures_with: Counter[Gram] = Counter()
    for own in references:
        pictures_with.update({gram for each in own for n in ORDERS for gram in _grams(each, n)})

    def weighted(words: Words, n: int) -> dict[Gram, float]:
        return {
            gram: count * math.log(len(references) / max(1, pictures_with[gram]))
            for gram, count in _grams(words, n).items()
        }

    def similarity(caption: Words, reference: Words, n: int) -> float:
        ours, theirs = weighted(caption, n), weighted(reference, n)
        shared = sum(
            min(ours[gram], theirs[gram]) * theirs[gram] for gram in ours if gram in theirs
        )
        if not shared:
            return 0.0
        cosine = shared / (math.hypot(*ours.values()) * math.hypot(*theirs.values()))
        gap = len(caption) - len(reference)
        return cosine * math.exp(-(gap**2) / (2 * LENGTH_DEVIATION**2))

    return [
        10 * fmean(similarity(caption, reference, n) for reference in own for n in ORDERS)
        for caption, own in zip(captions, references, strict=True)
    ]


def bleu4(captions: Sequence[Words], references: Sequence[Sequence[Words]]) -> float:
    """BLEU (Papineni et al., 2002) of all the captions together, from 0 to 1.

        min(1, exp(1 - r / c)) · (p_1 p_2 p_3 p_4)^¼

    p_n is the share of the captions' n-grams that a reference has as often. c counts the captions'
    words, and r those of the reference that is nearest in length to each.
    """
    pairs = list(zip(captions, references, strict=True))

    def precision(n: int) -> float:
        matched = written = 0
        for caption, own in pairs:
            allowed: Counter[Gram] = Counter()
            for reference in own:
                allowed |= _grams(reference, n)
            matched += (_grams(caption, n) & allowed).total()
            written += _grams(caption, n).total()
        return _ratio(matched, written)

    length = sum(len(caption) for caption in captions)
    expected = sum(_nearest_length(caption, own) for caption, own in pairs)
    brevity = min(1.0, math.exp(1 - 1 / _ratio(length, expected)))
    return brevity * geometric_mean(map(precision, ORDERS))


def _ratio(count: int, total: int) -> float:
    """With pycocoevalcap's guards against zeros."""
    return (count + 1e-15) / (total + 1e-9)


def _nearest_length(caption: Words, references: Sequence[Words]) -> int:
    """Of two that are equally near, the shorter."""
    return min(sorted(map(len, references)), key=lambda length: abs(length - len(caption)))
