"""What the words written in a picture or on a page do to its score.

Words in quotes ask for writing, and add to the cosine. Bare words may describe the picture just as
well, so they add nothing to it. They are a second way to a score, and the better way counts:

    score = max(cosine, level of nonsense + temperature * (BASE + LETTER * evidence))

So "dog" in a screenshot ranks below the photos of dogs, and "furstenberg" on a sign above photos
that only happen to be nearest. The constants are in logits, and were chosen on the library of
`benchmarks/search_quality.py --choose`.

Pages of print all look alike, so a page that has every word does add to its cosine, by
temperature * ON_A_PAGE * evidence. No benchmark measures that constant.
"""

import math
from typing import NamedTuple

from vlmo_jax.search.store.words import WordMatch

QUOTE, BASE, LETTER = 30.0, 2.0, 0.9
ON_A_PAGE = 2 * LETTER  # twice, since a long text has half the evidence of a sign
TIE_BREAK = 0.1  # the share of the cosine that still counts where the words give the score


class Scale(NamedTuple):
    """Where one model's cosines lie in one index."""

    temperature: float
    nonsense: float  # the mean cosine of its pictures with texts that describe nothing
    weak_below: float = -math.inf

    def score(self, cosine: float, found: WordMatch, is_page: bool = False) -> float:
        if not found.words:
            return cosine
        if found.is_quoted:  # the 1 puts it first whatever the temperature
            return 1 + cosine + self.temperature * QUOTE * found.evidence
        level = self.nonsense + self.temperature * (BASE + LETTER * found.evidence)
        if found.is_complete:  # what has every word of the query is no weak match
            level = max(level, self.weak_below)
        level += TIE_BREAK * max(cosine - self.nonsense, 0)
        if found.is_complete and is_page:
            cosine += self.temperature * ON_A_PAGE * found.evidence
        return max(cosine, level)
