import json
import pickle
from collections import Counter

import numpy as np
import pytest

from vlmo_jax import UserError
from vlmo_jax.pipeline.answers import answer_scores, learn_answers, normalise, read_answers
from vlmo_jax.pipeline.masking import mask_patches, mask_words
from vlmo_jax.pipeline.record import Question
from vlmo_jax.pipeline.tokenizer import Encoded, learn_tokenizer

RNG = np.random.default_rng(0)
TEXTS = [" ".join("".join(RNG.choice(list("abcdefgh"), 5)) for _ in range(6)) for _ in range(60)]


def test_a_learned_vocabulary_is_the_same_every_time():
    assert len({learn_tokenizer(TEXTS, 120, 12).to_json() for _ in range(5)}) == 1


def test_texts_are_cut_padded_and_stay_text():
    tokenizer = learn_tokenizer(["A café [sep] dog"] * 3, 100, 6)
    for each in (tokenizer, pickle.loads(pickle.dumps(tokenizer))):
        tokens, length, _ = each("A CAFE")
        assert (length, tokens[0], tokens[3], list(tokens[4:])) == (4, 2, 3, [0, 0])
        assert each("dog " * 50).length == 6 and each("dog " * 50).tokens[-1] == 3
        assert list(each("[SEP]").tokens).count(3) == 1
        assert each("").length == 2
    assert len(tokenizer.with_length(9)("dog").tokens) == 9


def test_whole_word_masking():
    words = [None, 0, 1, 1, 1, 2, 3, 3, 4, 5, 6, 6, 7, None] + [None] * 26
    text = Encoded(np.where(np.arange(40) < 14, np.arange(100, 140), 0), 14, words)
    rng, fates, draws = np.random.default_rng(0), Counter(), 3000
    for _ in range(draws):
        row = mask_words(text, 7, 10_000, rng)
        chosen = row["masked_positions"][row["masked_labels"] >= 0]
        hidden = {words[position] for position in chosen}
        assert None not in hidden and len(row["masked_labels"]) == 6
        assert sorted(chosen) == [i for i, word in enumerate(words) if word in hidden]
        assert list(row["masked_labels"][: len(chosen)]) == list(text.tokens[chosen])
        assert set(np.flatnonzero(row["masked_tokens"] != text.tokens)) <= set(chosen)
        for new, old in zip(row["masked_tokens"][chosen], text.tokens[chosen], strict=True):
            fates["mask" if new == 7 else "kept" if new == old else "random"] += 1
    assert fates.total() / draws / 12 == pytest.approx(0.15, abs=0.02)
    shares = [fates[fate] / fates.total() for fate in ("mask", "random", "kept")]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_blockwise_masks_are_blocks_within_the_budget():
    rng = np.random.default_rng(0)
    masks = np.stack([mask_patches(14, rng) for _ in range(200)]).reshape(-1, 14, 14)
    assert masks.sum(axis=(1, 2)).max() <= 75 and masks.sum(axis=(1, 2)).mean() > 70
    assert (masks[:, 1:] & masks[:, :-1]).sum() / masks.sum() > 0.7  # 0.36 if scattered
    assert all(0 < np.mean([mask_patches(g, rng) for _ in range(20)]) <= 0.5 for g in (2, 3, 4))


@pytest.mark.parametrize(
    ("raw", "normal"),
    [
        ("The  Dog.", "dog"),
        ("Two", "2"),
        ("none", "0"),
        ("1,000", "1000"),
        ("3.5", "3.5"),
        ("t-shirt", "t shirt"),
        ("red, white", "red white"),
        ("dont know", "don't know"),
        ("5 oclock", "5 o'clock"),
        ("10:30", "10:30"),
    ],
)
def test_normal_form(raw, normal):
    assert normalise(raw) == normal


@pytest.mark.parametrize("seed", range(10))
def test_scores_are_the_mean_over_leaving_one_person_out(seed):
    answers = list(np.random.default_rng(seed).choice(list("bcde"), 10, p=[0.5, 0.3, 0.1, 0.1]))
    for answer, score in answer_scores(answers).items():
        each = [min(1, (answers[:i] + answers[i + 1 :]).count(answer) / 3) for i in range(10)]
        assert score == pytest.approx(np.mean(each))


def test_a_lone_answer_scores_in_full():
    assert answer_scores(["The Table"]) == {"table": 1.0}


def test_answer_vocabulary(tmp_path):
    questions = [Question("", "", answer) for answer in ["no", "Two", "2", "cat", "no", ""]]
    assert learn_answers(questions, 2) == ("no", "2")
    with pytest.raises(UserError, match="min_answer_count"):
        learn_answers(questions, 3)
    forms = {"a.txt": "no\n2\n", "b.json": '["no", "2"]', "c.json": json.dumps({"2": 1, "no": 0})}
    for name, content in forms.items():
        (tmp_path / name).write_text(content)
        assert read_answers(tmp_path / name) == ("no", "2")
