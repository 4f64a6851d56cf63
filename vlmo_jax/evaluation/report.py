"""Scores as a person reads them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from vlmo_jax.evaluation.tasks import Result
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.tokenizer import Tokenizer

CLASSES_SHOWN = 20


def retrieval_table(scores: dict[str, Any], split: Split) -> str:
    visual = "video" if split.has_clips else "image"
    lines = [f"{'':14}{'queries':>9}{'R@1':>7}{'R@5':>7}{'R@10':>7}{'median rank':>13}"]
    for name, way, count in [
        (f"text to {visual}", "t2v", scores["texts"]),
        (f"{visual} to text", "v2t", (split.counts["captions"] > 0).sum()),
    ]:
        recalls = "".join(f"{scores[f'{way}_r{k}']:7.1f}" for k in (1, 5, 10))
        lines.append(f"{name:14}{count:9,}{recalls}{scores[f'{way}_medr']:13g}")
    return "\n".join(lines)


def unreadable_texts(tokenizer: Tokenizer, texts: Sequence[str]) -> list[str]:
    """Those of which the tokenizer loses half or more."""
    unreadable = cache(tokenizer.unreadable)  # texts repeat
    # Such a text has such a word, and there are far fewer words to look at.
    lost = set(filter(unreadable, {word for text in texts for word in text.split()}))
    suspects = (text for text in texts if not lost.isdisjoint(text.split()))
    return list(filter(unreadable, suspects))


def class_table(result: Result) -> str:
    """The hardest classes first."""
    hardest = sorted(result.per_class.items(), key=lambda item: item[1])
    lines = [f"{accuracy:7.1f}  {label!r:.80}" for label, accuracy in hardest[:CLASSES_SHOWN]]
    if len(hardest) > CLASSES_SHOWN:
        lines.append(f"and {len(hardest) - CLASSES_SHOWN:,} more classes, which --output lists")
    return "\n".join([str(result), *lines])
