"""sentence-transformers' folders, against the same modules computed in PyTorch."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import save_file

from tests.pretrained.test_transformers import (
    LENGTHS,
    MASK,
    TEXT,
    TOKENS,
    VISION,
    close,
    ours,
    randomised,
    torch,
)
from vlmo_jax import UserError
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.inference.sources import read_checkpoint

IDENTITY = "torch.nn.modules.linear.Identity"


def write_modules(folder, *modules):
    """Each module after the transformer is its class and its config."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (kind, config) in enumerate(modules, start=1):
        path = f"{number}_{kind.rpartition('.')[2]}"
        (folder / path).mkdir(exist_ok=True)
        (folder / path / "config.json").write_text(json.dumps(config))
        listed.append(
            {"path": path, "type": kind if "." in kind else f"sentence_transformers.{kind}"}
        )
    (folder / "modules.json").write_text(json.dumps(listed))


def write_dense(folder, layer):
    tensors = {f"linear.{key}": value.numpy() for key, value in layer.state_dict().items()}
    save_file(tensors, folder / "model.safetensors")
    return layer.requires_grad_(False)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    model = randomised("BertModel", folder, **TEXT)
    words = tokenizers.models.WordLevel({"[PAD]": 0, "[UNK]": 1, "dog": 2}, "[UNK]")
    tokenizers.Tokenizer(words).save(str(folder / "tokenizer.json"))
    return folder, model(torch.tensor(TOKENS), attention_mask=torch.tensor(MASK)).last_hidden_state


@pytest.fixture
def folder(bert, tmp_path):
    return shutil.copytree(bert[0], tmp_path / "model")


@pytest.mark.parametrize(
    ("config", "mode"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls"),
        ({"pooling_mode": "mean"}, "mean"),
        ({"pooling_mode_lasttoken": True}, "last"),
    ],
)
def test_every_module_counts_also_once_exported(config, mode, bert, folder, tmp_path):
    dense = [("Dense", {}), ("Dense", {"activation_function": IDENTITY})]
    write_modules(folder, ("Pooling", config), *dense, ("Normalize", {}))
    first = write_dense(folder / "2_Dense", torch.nn.Linear(24, 10))
    second = write_dense(folder / "3_Dense", torch.nn.Linear(10, 6, bias=False))
    rows = [hidden[:length] for hidden, length in zip(bert[1], LENGTHS, strict=True)]
    pooled = torch.stack([{"cls": x[0], "mean": x.mean(0), "last": x[-1]}[mode] for x in rows])

    write_export(read_checkpoint(folder), tmp_path / "export")
    bundle = read_checkpoint(tmp_path / "export")
    close(ours(bundle, "encode_text", TOKENS, LENGTHS), second(first(pooled).tanh()), unit=True)
    assert bundle.config.embedding_width == 6


@pytest.mark.parametrize(
    ("file", "content", "tokens"),
    [
        ("sentence_bert_config.json", {"max_seq_length": 3, "do_lower_case": True}, [2, 0, 0]),
        ("tokenizer_config.json", {"model_max_length": 2, "do_lower_case": True}, [1, 0]),
    ],
)
def test_length_and_letter_case(file, content, tokens, folder):
    write_modules(folder, ("Pooling", {}))
    (folder / file).write_text(json.dumps(content))
    assert read_checkpoint(folder).tokenizer("Dog").tokens.tolist() == tokens


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([("Pooling", {}), ("LayerNorm", {})], "modules Transformer, Pooling, LayerNorm"),
        ([("Pooling", {}), ("Normalize", {}), ("Dense", {})], "Normalize, Dense"),
        ([("their_code.Pooling", {})], "Transformer, their_code.Pooling"),
        ([("Pooling", {"pooling_mode_max_tokens": True})], "pools by max"),
        ([("Pooling", {"pooling_mode": ["cls", "mean"]})], "pools by cls and mean"),
        ([("Pooling", {}), ("Dense", {"activation_function": "their.Code"})], "their.Code"),
        ([("Pooling", {}), ("Dense", {"use_residual": True})], "residual"),
        ([("Pooling", {}), ("Dense", {"module_input_name": "token_embeddings"})], "another input"),
        ([("Pooling", {}), ("Dense", {})], "2_Dense has no weights"),
    ],
)
def test_anything_else_is_refused(modules, message, folder):
    write_modules(folder, *modules)
    with pytest.raises(UserError, match=message):
        read_checkpoint(folder)


def test_a_default_prompt_is_not_silently_left_out(folder):
    write_modules(folder, ("Pooling", {}))
    prompts = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    with pytest.raises(UserError, match="puts 'query: ' before every text"):
        read_checkpoint(folder)


@pytest.mark.parametrize("similarity", ["dot", "euclidean"])
def test_a_model_whose_lengths_count_is_refused_unless_it_normalises(similarity, folder):
    options = {"similarity_fn_name": similarity}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(options))
    write_modules(folder, ("Pooling", {}))
    with pytest.raises(UserError, match=f"tuned for the similarity '{similarity}'"):
        read_checkpoint(folder)
    write_modules(folder, ("Pooling", {}), ("Normalize", {}))
    assert read_checkpoint(folder).config.text.pooling == "mean"


@pytest.mark.parametrize(("version", "token"), [("", 2), ("2.0.0", 2), ("5.3.0", 2), ("5.4.0", 1)])
def test_outer_spaces_go_as_in_the_release_that_saved_the_model(version, token, folder):
    write_modules(folder, ("Pooling", {}))
    options = {"__version__": {"sentence_transformers": version}}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(options))
    assert read_checkpoint(folder).tokenizer(" dog\n").tokens[0] == token


@pytest.mark.parametrize("subfolder", ["", "0_CLIPModel"])
def test_a_clip_module_is_that_clip(subfolder, tmp_path):
    for folder in (tmp_path / "plain", tmp_path / "wrapped" / subfolder):
        randomised("CLIPModel", folder, vision_config=VISION, text_config=TEXT)
    listed = [{"path": subfolder, "type": "sentence_transformers.models.CLIPModel"}]
    (tmp_path / "wrapped/modules.json").write_text(json.dumps(listed))
    found, expected = (read_checkpoint(tmp_path / name) for name in ("wrapped", "plain"))
    assert found.config == expected.config
    np.testing.assert_equal(found.weights, expected.weights)
