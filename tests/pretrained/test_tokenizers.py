"""A folder's tokenizer against transformers', on seeded random texts."""

import io
import json
import string
from dataclasses import replace

import numpy as np
import pytest
import sentencepiece
import tokenizers
from tokenizers import normalizers

from tests.exporting.models import SIGLIP, random_bundle
from tests.pretrained.test_transformers import transformers
from vlmo_jax import UserError
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.pipeline.tokenizer import Tokenizer, read_tokenizer
from vlmo_jax.pretrained.importing import FAMILIES
from vlmo_jax.pretrained.settings import Settings
from vlmo_jax.pretrained.tokenizer_options import SIGLIP_HUB_PUNCTUATION, folder_tokenizer

LENGTH = 80
CORPUS = ["a red ball on the grass", "the dog's café 42", "ac/dc <poster> acdc", "A Green Box"]
PARTS = [*" ".join(CORPUS).split(), *string.punctuation, "AC/DC", "ﬁ", "犬", "\t", "\n", *" " * 25]
RNG = np.random.default_rng(0)
TEXTS = ["", "AC/DC poster", *("".join(RNG.choice(PARTS, RNG.integers(1, 9))) for _ in range(200))]


def tokenizer_of(folder):
    settings = Settings(folder)
    return folder_tokenizer(settings, LENGTH, FAMILIES[settings.model["model_type"]])


def write_sentencepiece(file, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS * 9),
        model_writer=model,
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    file.write_bytes(model.getvalue())


def write_byte_pairs(folder, special_tokens, **options):
    learner = tokenizers.ByteLevelBPETokenizer(**options)
    learner.train_from_iterator(CORPUS * 9, 300, special_tokens=special_tokens, show_progress=False)
    learner.save_model(str(folder))


def write_clip(folder):
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [*letters, *(f"{letter}</w>" for letter in letters), "re", "red</w>"]
    words += ["<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({word: id for id, word in enumerate(words)}))
    (folder / "merges.txt").write_text("#version: 0.2\nr e\nre d</w>\n")


def write_bert(folder):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "##s", "cafe", "/"]
    (folder / "vocab.txt").write_text("\n".join(words))


WRITERS = {
    "bert": write_bert,
    "clip": write_clip,
    "roberta": lambda folder: write_byte_pairs(folder, ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]),
    "siglip": lambda folder: write_sentencepiece(
        folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1
    ),
    "xlm-roberta": lambda folder: write_sentencepiece(folder / "sentencepiece.bpe.model"),
}


def their_tokenizer(family, folder):
    (folder / "config.json").write_text(json.dumps({"model_type": family}))
    WRITERS[family](folder)
    return transformers.AutoTokenizer.from_pretrained(folder)


def assert_same_ids(folder, theirs, texts):
    ours = tokenizer_of(folder)
    for text in texts:
        expected = theirs(text, padding="max_length", max_length=LENGTH).input_ids
        assert ours(text).tokens.tolist() == expected, repr(text)


@pytest.mark.parametrize("family", WRITERS)
def test_a_vocabulary_without_a_tokenizer_json(family, tmp_path):
    assert_same_ids(tmp_path, their_tokenizer(family, tmp_path), TEXTS)


@pytest.mark.parametrize("family", ["bert", "clip", "roberta"])
@pytest.mark.parametrize("whole", [True, False])
def test_a_learned_token_is_read_whole_and_a_control_token_is_text(family, whole, tmp_path):
    theirs = their_tokenizer(family, tmp_path)
    theirs.add_special_tokens({"extra_special_tokens": ["<toy>"]})
    theirs.add_tokens(["widget"])
    if whole:
        theirs.save_pretrained(tmp_path)
    else:
        added = {id: token.__getstate__() for id, token in theirs.added_tokens_decoder.items()}
        options = {"added_tokens_decoder": added}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(options))
    assert_same_ids(tmp_path, theirs, ["a <toy> on the grass", "<toy>widget", "a widget"])

    readers = [Tokenizer(tokenizer_of(tmp_path).to_json())]
    readers += [read_tokenizer(tmp_path, LENGTH)] if whole else []
    for reader in readers:
        assert reader("<toy>").tokens[1] == theirs.convert_tokens_to_ids("<toy>")
        tokens, length, _ = reader(theirs.pad_token + (theirs.sep_token or ""))
        assert not set(tokens[1 : length - 1]) & {theirs.pad_token_id, theirs.sep_token_id}


def as_on_the_hub(tokenizer):
    """SigLIP's tokenizer.json there keeps three marks of punctuation."""
    inner = tokenizers.Tokenizer.from_str(tokenizer.to_json())
    some = normalizers.Replace(tokenizers.Regex(SIGLIP_HUB_PUNCTUATION), "")
    inner.normalizer = normalizers.Sequence([normalizers.Lowercase(), some])
    return Tokenizer(inner.to_str())


def test_siglip_reads_no_punctuation_whatever_its_tokenizer_json_keeps(tmp_path):
    theirs = their_tokenizer("siglip", tmp_path)
    hubs = as_on_the_hub(tokenizer_of(tmp_path))
    assert hubs("AC/DC").length != hubs("ACDC").length
    (tmp_path / "tokenizer.json").write_text(hubs.to_json())
    assert_same_ids(tmp_path, theirs, ["AC/DC poster", "a <red> ball !"])


@pytest.mark.parametrize(("step", "keeps_the_slash"), [(None, False), (0, False), (7, True)])
def test_a_stored_siglip_reads_as_it_was_trained(step, keeps_the_slash, tmp_path):
    bundle = random_bundle(SIGLIP, step=step)
    write_export(replace(bundle, tokenizer=as_on_the_hub(bundle.tokenizer)), tmp_path)
    tokenizer = read_checkpoint(tmp_path).tokenizer
    assert (tokenizer("do/g").length != tokenizer("dog").length) == keeps_the_slash


@pytest.mark.parametrize(
    ("family", "file", "message"),
    [
        ("siglip", "spiece.model", "Cannot use the tokenizer"),
        ("clip", "vocab.json", "Cannot use the tokenizer"),
        ("roberta", "vocab.txt", "reads only from a tokenizer.json"),
    ],
)
def test_a_vocabulary_that_cannot_be_read_is_named(family, file, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    (tmp_path / file).write_text("<html>not found</html>")
    with pytest.raises(UserError, match=message):
        tokenizer_of(tmp_path)
