"""CIDEr and BLEU-4 against pycocoevalcap."""

import random

import numpy as np
import pytest

from vlmo_jax.evaluation.caption_scores import bleu4, cider, coco_image_id, words_of

CAPTIONS = ["a dog runs on the grass", "a man a man a man", "", "cat"]
REFERENCES = [
    ["a brown dog runs on the grass", "the dog is running", "a dog on a lawn"],
    ["a man rides a bike", "a man on a red bicycle in town"],
    ["two children play on the beach"],
    ["a cat sleeps", "cat"],
]


def ours(captions, references):
    words = [each.split() for each in captions], [[r.split() for r in own] for own in references]
    return cider(*words), bleu4(*words)


def theirs(captions, references):
    pytest.importorskip("pycocoevalcap")
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider

    inputs = dict(enumerate(references)), {n: [each] for n, each in enumerate(captions)}
    return Cider().compute_score(*inputs)[1], Bleu(4).compute_score(*inputs, verbose=0)[0][3]


def test_against_numbers_that_pycocoevalcap_gave():
    each, bleu = ours(CAPTIONS, REFERENCES)
    np.testing.assert_allclose(each, [3.173864899, 0.765048705, 0.0, 2.077259099], atol=1e-8)
    assert bleu == pytest.approx(0.360288505)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_against_pycocoevalcap_on_random_texts(seed):
    rng = random.Random(seed)

    def text(longest):
        return " ".join(rng.choices("abcde", [8, 4, 2, 1, 1], k=rng.randint(0, longest)))

    pictures, longest = rng.randint(20, 40), rng.choice([6, 12, 24])
    captions = [text(longest) for _ in range(pictures)]
    references = [[text(12) for _ in range(rng.randint(1, 5))] for _ in range(pictures)]
    for got, expected in zip(ours(captions, references), theirs(captions, references), strict=True):
        assert np.any(expected)
        np.testing.assert_allclose(got, expected, atol=1e-8)


def test_captions_with_no_words_score_nothing():
    assert ours(["", ""], [["a dog"], ["a cat"]]) == ([0, 0], 0)


def test_a_reference_and_its_detokenized_form_have_the_same_words():
    expected = ["a", "man", "s", "t", "shirt", "at", "a", "cafe"]
    assert words_of("A man's T-shirt, at a Café.") == expected
    assert words_of("a man ' s t - shirt, at a cafe.") == expected


@pytest.mark.parametrize(
    ("record", "image_id"),
    [
        ("391895", 391895),
        ("COCO_val2014_000000391895.jpg", 391895),
        ("000000000139.jpg", 139),
        ("007", "007"),
        ("1000268201_693b08cb0e.jpg", "1000268201_693b08cb0e.jpg"),
    ],
)
def test_cocos_pictures_are_named_by_their_numbers(record, image_id):
    assert coco_image_id(record) == image_id
