"""PEFT's LoRA adapters, against transformers with the low-rank branch run beside each layer."""

import json
import shutil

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
    pictures,
    randomised,
    torch,
)
from vlmo_jax import UserError
from vlmo_jax.inference.sources import read_checkpoint

RANK, ALPHA = 2, 6
QUERY = "text_model.encoder.layers.0.self_attn.q_proj"
TABLE = "text_model.embeddings.token_embedding"
PATCHES = "vision_model.embeddings.patch_embedding"


def clip(folder):
    text = TEXT | {"eos_token_id": 49}
    return randomised("CLIPModel", folder, vision_config=VISION, text_config=text)


def write_adapter(folder, tensors, **options):
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "init_lora_weights": True}
    config |= {"base_model_name_or_path": "base"} | options
    (folder / "adapter_config.json").write_text(json.dumps(config))
    named = {f"base_model.model.{key}": tensor.numpy() for key, tensor in tensors.items()}
    save_file(named, folder / "adapter_model.safetensors")


def adapt(model, name, scale):
    """Adds a random branch to the module's output. Gives its tensors, under PEFT's names."""
    module, functional = model.get_submodule(name), torch.nn.functional
    outputs, *inputs = (module.weight.T if name == TABLE else module.weight).shape
    down, up = 0.2 * torch.randn(RANK, *inputs), 0.2 * torch.randn(outputs, RANK)
    parts = "lora_A.weight", "lora_B.weight"
    if name == TABLE:
        parts = "lora_embedding_A", "lora_embedding_B"
    elif name == PATCHES:
        up = up[..., None, None]

    def with_branch(_, arguments, output):
        (x,) = arguments
        if name == PATCHES:
            return output + scale * functional.conv2d(functional.conv2d(x, down, stride=8), up)
        return output + scale * (down.T[x] if name == TABLE else x @ down.T) @ up.T

    module.register_forward_hook(with_branch)
    return {f"{name}.{part}": tensor for part, tensor in zip(parts, (down, up), strict=True)}


def assert_same(folder, model):
    bundle = read_checkpoint(folder)
    frames, pixels = pictures(bundle)
    output = model(torch.tensor(TOKENS), pixels, torch.tensor(MASK))
    close(ours(bundle, "encode_visual", frames), output.image_embeds)
    close(ours(bundle, "encode_text", TOKENS, LENGTHS), output.text_embeds)


@pytest.mark.parametrize("place", ["base", "alone"])
@pytest.mark.parametrize(
    ("options", "scales"),
    [
        ({}, [3, 3, 3]),
        ({"use_rslora": True}, 3 * [ALPHA / RANK**0.5]),
        ({"alpha_pattern": {"q_proj": 1, "embedding": 9}}, [0.5, 3, 3]),
    ],
)
def test_an_adapter_beside_its_base_or_alone(place, options, scales, tmp_path):
    model, tensors = clip(tmp_path / "base"), {}
    for name, scale in zip([QUERY, TABLE, PATCHES], scales, strict=True):
        tensors |= adapt(model, name, scale)
    tensors["text_projection.weight"] = model.text_projection.weight.normal_()  # modules_to_save
    tensors[f"{QUERY}.base_layer.bias"] = model.get_submodule(QUERY).bias.normal_()  # bias="all"
    write_adapter(tmp_path / place, tensors, **options)
    assert_same(tmp_path / place, model)


def test_dora_sets_each_rows_length(tmp_path):
    model = clip(tmp_path / "base")
    layer, tensors = model.get_submodule(QUERY), adapt(model, QUERY, scale=3)
    rows = (layer(torch.eye(24)) - layer.bias).T
    lengths = tensors[f"{QUERY}.lora_magnitude_vector"] = 1 + torch.rand(24)
    gain = lengths / rows.norm(dim=1)
    layer.register_forward_hook(lambda _, x, output: gain * (output - layer.bias) + layer.bias)
    write_adapter(tmp_path / "adapter", tensors, use_dora=True)
    assert_same(tmp_path / "adapter", model)


def test_an_adapter_of_a_classifier_fits_the_bare_model_and_brings_its_tokenizer(tmp_path):
    model = randomised("BertModel", tmp_path / "base", **TEXT)
    tensors = adapt(model, "encoder.layer.0.attention.self.value", scale=3)
    tensors = {f"bert.{key}": tensor for key, tensor in tensors.items()}
    write_adapter(tmp_path / "adapter", tensors | {"classifier.weight": torch.ones(2, 24)})
    for id, folder in enumerate(["base", "adapter"], start=2):
        words = tokenizers.models.WordLevel({"[PAD]": 0, "[UNK]": 1, "dog": id}, "[UNK]")
        tokenizers.Tokenizer(words).save(str(tmp_path / folder / "tokenizer.json"))
    bundle = read_checkpoint(tmp_path / "adapter")
    hidden = model(torch.tensor(TOKENS), torch.tensor(MASK)).last_hidden_state
    close(ours(bundle, "encode_text", TOKENS, LENGTHS), hidden[:, 0], unit=True)
    assert bundle.tokenizer("dog").tokens[0] == 3


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ({}, {"peft_type": "IA3"}, "peft_type=IA3"),
        ({}, {"init_lora_weights": "pissa"}, "init_lora_weights=pissa"),
        ({}, {"layer_replication": [[0, 1]]}, "layer_replication"),
        ({}, {"base_model_name_or_path": "./absent"}, "an adapter for ./absent"),
        ({}, {"base_model_name_or_path": "adapter"}, "holds an adapter itself"),
        ({f"{QUERY}.lora_C.weight": (2, 2)}, {}, "lora_C"),
        ({f"{QUERY}.lora_B.weight": (1, RANK)}, {}, "does not fit"),
        ({"other.lora_A.weight": (2, 2)}, {}, "changes other, which its base lacks"),
    ],
)
def test_an_adapter_that_cannot_be_applied_is_refused(shapes, options, message, tmp_path):
    tensors = adapt(clip(tmp_path / "base"), QUERY, scale=3)
    tensors |= {key: torch.ones(shape) for key, shape in shapes.items()}
    write_adapter(tmp_path / "adapter", tensors, **options)
    with pytest.raises(UserError, match=message):
        read_checkpoint(tmp_path / "adapter")


def test_half_an_adapter_is_not_ignored(tmp_path):
    write_adapter(tmp_path / "base", adapt(clip(tmp_path / "base"), QUERY, scale=3))
    for lost in ("adapter_config.json", "adapter_model.safetensors"):
        folder = shutil.copytree(tmp_path / "base", tmp_path / f"without {lost}")
        (folder / lost).unlink()
        with pytest.raises(UserError, match=lost):
            read_checkpoint(folder)
