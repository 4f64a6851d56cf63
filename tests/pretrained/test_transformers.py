"""Each importer against transformers, on small models in which every weight is random."""

import json

import numpy as np
import pytest
import tokenizers
from flax.traverse_util import unflatten_dict
from safetensors.numpy import load_file, save_file

import vlmo_jax
from tests.helpers import noise_picture, run
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.resizing import fit
from vlmo_jax.models.model import Model
from vlmo_jax.pretrained.resize import with_image_size

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

BODY = {
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 3,
    "intermediate_size": 40,
}
VISION = BODY | {"image_size": 24, "patch_size": 8}
TEXT = BODY | {"vocab_size": 50, "max_position_embeddings": 9}
SQUARE = {"height": 24, "width": 24}
LENGTHS = np.array([9, 4, 6])
MASK = np.arange(9) < LENGTHS[:, None]
TOKENS = np.where(MASK, np.random.default_rng(0).integers(3, 49, size=(3, 9)), 1)
TOKENS[np.arange(3), LENGTHS - 1] = 49


def randomised(kind, folder, **settings):
    kind = getattr(transformers, kind)
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings)).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(1 if "norm" in name.lower() and weight.ndim == 1 else 0, 0.2)
    model.save_pretrained(folder)
    return model


def ours(bundle, method, *inputs):
    return run(Model(bundle.config), unflatten_dict(bundle.weights, sep="/"), method, *inputs)


def pictures(bundle):
    vision = bundle.config.vision
    side = vision.image_size
    images = np.random.default_rng(1).integers(256, size=(3, side, side, 3), dtype=np.uint8)
    pixels = (images / 255 - vision.mean) / vision.std
    return images[:, None], torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)


def without_registers(hidden, model):
    first_patch = 1 + getattr(model.config, "num_register_tokens", 0)
    return torch.cat([hidden[:, :1], hidden[:, first_patch:]], dim=1)


def close(actual, expected, unit=False):
    expected = torch.nn.functional.normalize(expected) if unit else expected
    np.testing.assert_allclose(actual, expected.numpy(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViTModel", {}),
        ("ViTForImageClassification", {}),
        ("Dinov2Model", {"mlp_ratio": 2}),
        ("Dinov2Model", {"use_swiglu_ffn": True}),
        ("Dinov2Model", {"qkv_bias": False}),
        ("ViTModel", {"qkv_bias": False}),
        ("Dinov2WithRegistersForImageClassification", {"num_register_tokens": 2}),
        (
            "BeitForMaskedImageModeling",
            {"use_shared_relative_position_bias": True, "use_mask_token": True},
        ),
        ("BeitModel", {"use_absolute_position_embeddings": True, "use_mean_pooling": False}),
        ("BeitForImageClassification", {"use_relative_position_bias": True}),
    ],
)
def test_vision_models(kind, settings, tmp_path):
    model = randomised(kind, tmp_path, **VISION | settings)
    bundle = read_checkpoint(tmp_path)
    frames, pixels = pictures(bundle)
    output = model.base_model(pixels)
    hidden = output.last_hidden_state
    hidden = model.layernorm(hidden) if kind == "BeitForMaskedImageModeling" else hidden
    close(ours(bundle, "visual_tokens", frames), without_registers(hidden, model))
    pooled = output.pooler_output if kind == "BeitForImageClassification" else hidden[:, 0]
    close(ours(bundle, "encode_visual", frames), pooled, unit=True)


@pytest.mark.parametrize("size", [16, 40])
@pytest.mark.parametrize("kind", ["Dinov2Model", "Dinov2WithRegistersModel"])
def test_dinov2_at_another_resolution(kind, size, tmp_path):
    model = randomised(kind, tmp_path, **VISION)
    bundle = with_image_size(read_checkpoint(tmp_path), size)
    frames, pixels = pictures(bundle)
    hidden = model(pixels).last_hidden_state
    close(ours(bundle, "visual_tokens", frames), without_registers(hidden, model))


@pytest.mark.parametrize(
    ("kind", "output"),
    [
        ("CLIPVisionModel", "pooler_output"),
        ("CLIPVisionModelWithProjection", "image_embeds"),
        ("SiglipVisionModel", "pooler_output"),
    ],
)
def test_a_vision_tower_alone_with_pixels_that_no_patch_covers(kind, output, tmp_path):
    model = randomised(kind, tmp_path, **VISION | {"image_size": 30, "projection_dim": 12})
    bundle = read_checkpoint(tmp_path)
    frames, pixels = pictures(bundle)
    close(ours(bundle, "encode_visual", frames), model(pixels)[output], unit=True)

    tensors = load_file(tmp_path / "model.safetensors")  # versions differ in this prefix
    for prefix in ("", "vision_model."):
        renamed = {
            key if "visual" in key else prefix + key.removeprefix("vision_model."): tensor
            for key, tensor in tensors.items()
        }
        save_file(renamed, tmp_path / "model.safetensors")
        np.testing.assert_equal(read_checkpoint(tmp_path).weights, bundle.weights)


@pytest.mark.parametrize("kind", ["RobertaForMaskedLM", "XLMRobertaModel"])
def test_roberta_skips_its_first_positions(kind, tmp_path):
    model = randomised(kind, tmp_path, **TEXT | {"max_position_embeddings": 11}).base_model
    hidden = model(torch.tensor(TOKENS), attention_mask=torch.tensor(MASK)).last_hidden_state
    words = tokenizers.models.WordLevel({"<unk>": 0, "<pad>": 1}, "<unk>")
    tokenizers.Tokenizer(words).save(str(tmp_path / "tokenizer.json"))
    bundle = read_checkpoint(tmp_path)
    close(ours(bundle, "text_tokens", TOKENS, LENGTHS)[MASK], hidden[MASK])
    assert bundle.tokenizer("dog").tokens.tolist() == [0] + 8 * [1]


@pytest.mark.parametrize("kind", ["BertModel", "BertForPreTraining", "DistilBertForMaskedLM"])
def test_text_models(kind, tmp_path):
    settings = TEXT | ({"hidden_dim": 40} if "Distil" in kind else {})
    model = randomised(kind, tmp_path, **settings).base_model
    hidden = model(torch.tensor(TOKENS), attention_mask=torch.tensor(MASK)).last_hidden_state
    bundle = read_checkpoint(tmp_path)
    close(ours(bundle, "text_tokens", TOKENS, LENGTHS)[MASK], hidden[MASK])
    close(ours(bundle, "encode_text", TOKENS, LENGTHS), hidden[:, 0], unit=True)

    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true}')
    summed = (hidden * torch.tensor(MASK)[..., None]).sum(1)
    close(ours(read_checkpoint(tmp_path), "encode_text", TOKENS, LENGTHS), summed, unit=True)


@pytest.mark.parametrize("kind", ["CLIPModel", "SiglipModel"])
def test_two_tower_models(kind, tmp_path):
    text = TEXT | {"eos_token_id": 49, "bos_token_id": 2, "pad_token_id": 1}
    model = randomised(kind, tmp_path, vision_config=VISION, text_config=text, projection_dim=12)
    bundle = read_checkpoint(tmp_path)
    frames, pixels = pictures(bundle)
    output = model(input_ids=torch.tensor(TOKENS), pixel_values=pixels)
    close(ours(bundle, "encode_visual", frames), output.image_embeds)
    close(ours(bundle, "encode_text", TOKENS, LENGTHS), output.text_embeds)
    close(bundle.weights["itc_log_scale"], model.logit_scale.squeeze())
    if kind == "SiglipModel":
        close(ours(bundle, "logit_bias"), model.logit_bias.squeeze())


@pytest.mark.parametrize("lowercase", [True, False])
def test_siglip_2_reads_lower_case_also_once_exported(lowercase, tmp_path):
    source = tmp_path / "source"
    randomised("SiglipModel", source, vision_config=VISION, text_config=TEXT)
    words = {"<pad>": 0, "<unk>": 1, "dog": 2, "Dog": 3}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<unk>"))
    tokenizer.save(str(source / "tokenizer.json"))
    settings = {"pad_token": "<pad>", "do_lower_case": lowercase}
    (source / "tokenizer_config.json").write_text(json.dumps(settings))
    write_export(read_checkpoint(source), tmp_path / "export")
    for folder in (source, tmp_path / "export"):
        stored = read_checkpoint(folder).tokenizer.with_length(2)
        assert stored("Dog").tokens.tolist() == [2 if lowercase else 3, 0]


@pytest.mark.parametrize("shared", [True, False])
def test_the_beit_authors_layout(shared, tmp_path):
    """The file is written here from a transformers model, with the authors' names."""
    tables = {"use_shared_relative_position_bias": shared, "use_relative_position_bias": not shared}
    settings = VISION | tables | {"use_mean_pooling": not shared, "layer_norm_eps": 1e-6}
    model = randomised("BeitModel", tmp_path, **settings)
    theirs, tensors = load_file(tmp_path / "model.safetensors"), {}
    for key, tensor in theirs.items():
        if key.endswith("query.weight"):
            parts = [theirs[key.replace("query", part)] for part in ("query", "key", "value")]
            key, tensor = key.replace("query", "qkv"), np.concatenate(parts)
        elif key.endswith(("key.weight", "value.weight")):
            continue
        for old, new in [
            ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
            ("embeddings.", ""),
            ("encoder.layer", "blocks"),
            ("encoder.relative_position_bias", "rel_pos_bias"),
            ("attention.attention.relative_position_bias", "attn"),
            ("attention.attention", "attn"),
            ("attention.output.dense", "attn.proj"),
            ("query.bias", "q_bias"),
            ("value.bias", "v_bias"),
            ("intermediate.dense", "mlp.fc1"),
            ("output.dense", "mlp.fc2"),
            ("layernorm_before", "norm1"),
            ("layernorm_after", "norm2"),
            ("lambda", "gamma"),
            ("pooler.layernorm", "fc_norm"),
            ("layernorm", "norm"),
        ]:
            key = key.replace(old, new)
        tensors[key] = torch.tensor(tensor)
    torch.save({"model": tensors | {"head.bias": torch.zeros(3)}}, tmp_path / "beit.pth")

    bundle = read_checkpoint(tmp_path / "beit.pth")
    frames, pixels = pictures(bundle)
    close(ours(bundle, "encode_visual", frames), model(pixels).pooler_output, unit=True)
    assert bundle.unused == ("head.bias",)


@pytest.mark.parametrize("size", [(61, 37), (40, 90), (24, 24)])
@pytest.mark.parametrize(
    ("kind", "processor", "options"),
    [
        ("ViTModel", "ViT", {"size": SQUARE}),
        ("Dinov2Model", "Bit", {"size": {"shortest_edge": 28}, "crop_size": 24}),
        ("CLIPVisionModel", "CLIP", {"size": SQUARE, "do_center_crop": False}),
        ("CLIPVisionModel", "CLIP", {"size": SQUARE, "crop_size": 24}),
        ("BeitModel", "Beit", {"size": SQUARE, "do_center_crop": True, "crop_size": 24}),
        ("ViTModel", "ViT", {"size": SQUARE, "do_normalize": False}),
        ("ViTModel", "ViT", {"size": SQUARE, "rescale_factor": 1 / 127.5, "image_mean": 1.0}),
    ],
)
def test_preprocessing(kind, processor, options, size, tmp_path):
    randomised(kind, tmp_path, **VISION)
    processor = getattr(transformers, f"{processor}ImageProcessorPil")(**options)
    processor.save_pretrained(tmp_path)
    vision, picture = read_checkpoint(tmp_path).config.vision, noise_picture(size=size)
    pixels = (fit(picture, vision) / 255 - vision.mean) / vision.std
    close(pixels.transpose(2, 0, 1), processor(picture, return_tensors="pt").pixel_values[0])


@pytest.mark.parametrize(
    "options",
    [
        {"feature_extractor_type": "BeitFeatureExtractor", "do_center_crop": True, "size": 24},
        {"feature_extractor_type": "CLIPFeatureExtractor", "size": 28},
        {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 28}},
    ],
)
def test_what_a_processors_file_leaves_to_its_class(options, tmp_path):
    randomised("ViTModel", tmp_path, **VISION)
    options = options | {"crop_size": 24, "resample": 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(options))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    picture = noise_picture(size=(61, 37))
    expected = processor(picture, do_rescale=False, do_normalize=False).pixel_values[0]
    pixels = fit(picture, read_checkpoint(tmp_path).config.vision)
    np.testing.assert_array_equal(pixels.transpose(2, 0, 1), expected)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("Beit", {"size": 28, "do_center_crop": True, "crop_size": 24}, "squashes and then crops"),
        ("DeiT", {"size": 28, "crop_size": 24}, "squashes and then crops"),
        ("ViT", {"size": {"height": 24, "width": 32}}, "makes pictures of the size"),
        ("CLIP", {"size": {"shortest_edge": 24, "longest_edge": 32}}, "pictures of the size"),
        ("CLIP", {"size": 24, "do_center_crop": False}, "makes pictures oblong"),
        ("CLIP", {"size": 16, "crop_size": 24}, "pads pictures"),
        ("CLIP", {"size": 24, "do_resize": False}, "without resizing"),
        ("ConvNext", {"size": 24, "crop_pct": 0.875}, "is a ConvNextImageProcessor"),
    ],
)
def test_preprocessing_that_we_cannot_follow_is_refused(kind, options, message, tmp_path):
    randomised("ViTModel", tmp_path, **VISION)
    options = options | {"image_processor_type": f"{kind}ImageProcessor"}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(options))
    with pytest.raises(vlmo_jax.UserError, match=message):
        read_checkpoint(tmp_path)


def test_dinov2_is_resized_once_from_its_stored_positions(tmp_path):
    model = randomised("Dinov2Model", tmp_path, **VISION | {"image_size": 40})
    transformers.BitImageProcessorPil(size={"shortest_edge": 16}, crop_size=16).save_pretrained(
        tmp_path
    )
    bundle = read_checkpoint(tmp_path, image_size=32)
    frames, pixels = pictures(bundle)
    assert pixels.shape[-1] == 32
    close(ours(bundle, "visual_tokens", frames), model(pixels).last_hidden_state)


@pytest.mark.parametrize("only_words", [True, False])
@pytest.mark.parametrize(
    "options", [{"do_lower_case": False}, {"strip_accents": False, "tokenize_chinese_chars": False}]
)
def test_berts_tokenizer_follows_its_options(options, only_words, tmp_path):
    randomised("BertModel", tmp_path, **TEXT)
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "Hund",
        "hund",
        "für",
        "fur",
        "子犬",
        "犬",
    ]
    (tmp_path / "vocab.txt").write_text("\n".join(words), encoding="utf-8")
    if not only_words:  # which has the default options
        (tmp_path / "tokenizer.json").write_text(read_checkpoint(tmp_path).tokenizer.to_json())
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(options))
    encoded = read_checkpoint(tmp_path).tokenizer("Hund für 子犬")
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)("Hund für 子犬").input_ids
    assert encoded.tokens[: encoded.length].tolist() == expected


def test_siglip_pads_with_its_end_token_though_no_file_says_so(tmp_path):
    randomised("SiglipModel", tmp_path, vision_config=VISION, text_config=TEXT)
    words = tokenizers.models.WordLevel({"<pad>": 0, "</s>": 1, "<unk>": 2}, "<unk>")
    tokenizers.Tokenizer(words).save(str(tmp_path / "tokenizer.json"))
    assert read_checkpoint(tmp_path).tokenizer("dog").tokens.tolist() == [2] + 8 * [1]


def test_another_models_weights_in_the_folder_are_never_read(tmp_path):
    randomised("ViTModel", tmp_path, **VISION)
    expected, file = read_checkpoint(tmp_path).weights, tmp_path / "model.safetensors"
    save_file({key: 2 * w for key, w in load_file(file).items()}, file.with_stem("model_old"))
    np.testing.assert_equal(read_checkpoint(tmp_path).weights, expected)
    file.rename(file.with_stem("model_new"))
    with pytest.raises(vlmo_jax.UserError, match="not shards of one model"):
        read_checkpoint(tmp_path)


def test_a_loaded_model_outlives_its_file(tmp_path):
    randomised("ViTModel", tmp_path, **VISION)
    model, picture = vlmo_jax.load(tmp_path), noise_picture()
    expected, file = model.embed_images([picture]), tmp_path / "model.safetensors"
    file.write_bytes(bytes(file.stat().st_size))
    np.testing.assert_array_equal(model.embed_images([picture]), expected)


def test_a_pickled_module_is_named_as_one(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "whole.pt")
    with pytest.raises(vlmo_jax.UserError, match="a whole PyTorch module"):
        read_checkpoint(tmp_path / "whole.pt")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("layernorm.bias"), "lacks the tensor layernorm.bias"),
        (
            lambda tensors: tensors.pop("encoder.layer.1.output.dense.bias"),
            "lacks .*dense.bias",
        ),
        (lambda tensors: tensors.update(registers=np.zeros(3)), "no place for, such as registers"),
        (lambda tensors: tensors.update({"layernorm.bias": np.zeros(5)}), r"is \(5,\) and should"),
    ],
)
def test_a_mismatch_is_an_error(change, message, tmp_path):
    randomised("ViTModel", tmp_path, **VISION)
    tensors = load_file(tmp_path / "model.safetensors")
    change(tensors)
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(vlmo_jax.UserError, match=message):
        vlmo_jax.load(tmp_path)


def test_bfloat16_shards_and_pickles_load_alike(tmp_path):
    model = randomised("ViTModel", tmp_path / "float32", **VISION).bfloat16()
    model.save_pretrained(tmp_path / "shards", max_shard_size="8KB")
    model.float().save_pretrained(tmp_path / "float32")
    expected = read_checkpoint(tmp_path / "float32").weights
    np.testing.assert_equal(read_checkpoint(tmp_path / "shards").weights, expected)

    file = tmp_path / "float32" / "model.safetensors"
    tensors = {key: torch.tensor(tensor).bfloat16() for key, tensor in load_file(file).items()}
    torch.save(tensors, file.with_name("pytorch_model.bin"))
    file.unlink()
    np.testing.assert_equal(read_checkpoint(file.parent).weights, expected)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gpt2"}, "of type 'gpt2'"),
        ({"architecture": "resnet18"}, "timm's model 'resnet18'"),
        ({}, "names no model_type"),
    ],
)
def test_another_model_is_named_beside_what_is_read(config, message, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(vlmo_jax.UserError, match=f"{message}.*xlm-roberta.*open_clip"):
        vlmo_jax.load(tmp_path)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("BertModel", TEXT | {"is_decoder": True}, "a BERT that decodes"),
        ("SiglipVisionModel", VISION | {"vision_use_head": False}, "without its pooling head"),
    ],
)
def test_a_variant_that_would_give_other_vectors_is_refused(kind, settings, message, tmp_path):
    randomised(kind, tmp_path, **settings)
    with pytest.raises(vlmo_jax.UserError, match=message):
        read_checkpoint(tmp_path)
