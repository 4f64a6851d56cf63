import pytest
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

from vlmo_jax.pipeline.tokenizer import Tokenizer, learn_tokenizer

ENGLISH = ["the quick brown fox jumps over a lazy dog", "two dogs run on the grass"]
CHINESE = ["一只狗在草地上跑", "两只猫"]


def trained(texts, model, trainer, pre_tokenizer, **options):
    inner = tokenizers.Tokenizer(model)
    inner.normalizer, inner.pre_tokenizer = normalizers.Lowercase(), pre_tokenizer
    trainer = trainer(special_tokens=["[PAD]", "<unk>"], show_progress=False, **options)
    inner.train_from_iterator(texts * 3, trainer)
    return Tokenizer(inner.to_str(), 32)


KINDS = {
    "learned WordPiece": lambda texts: learn_tokenizer(texts * 3, 300, 32),
    "Unigram": lambda texts: trained(
        texts,
        models.Unigram(),
        trainers.UnigramTrainer,
        pre_tokenizers.Metaspace(),
        unk_token="<unk>",
    ),
    "byte-level BPE": lambda texts: trained(
        texts,
        models.BPE(),
        trainers.BpeTrainer,
        pre_tokenizers.ByteLevel(),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    ),
    "BPE that drops the unknown": lambda texts: trained(
        texts, models.BPE(), trainers.BpeTrainer, pre_tokenizers.Whitespace()
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_text_is_unreadable_only_outside_the_vocabulary(kind):
    english, both = KINDS[kind](ENGLISH), KINDS[kind](ENGLISH + CHINESE)
    for text in ["A Dog!", "two dogs run on the 草", "dog " * 500, "", " ?! ", "dog \udcff"]:
        assert not english.unreadable(text), text
    for text in [*CHINESE, "狗", "🐶", "a собака", "一只狗在草地上跑" * 500]:
        assert english.unreadable(text), text
    assert not any(map(both.unreadable, CHINESE))
