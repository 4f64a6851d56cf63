"""The model card of an export. Each format brings its own facts and its own program."""

import json
from collections.abc import Mapping, Sequence

from vlmo_jax.checkpoints.bundle import Bundle, describe_step
from vlmo_jax.checkpoints.provenance import Scores, as_code
from vlmo_jax.models.config import FusionConfig
from vlmo_jax.storage.hub import HUB_ID

UPLOAD = """\
## Uploading

The terms of the weights and data that it was trained from apply to it. To put it on the Hugging
Face hub, run these in this folder. Without `--private`, anyone can download it.

```bash
hf auth login
hf upload YOUR-NAME/MODEL-NAME . --private
```
"""


def model_card(
    bundle: Bundle, library: str, facts: Mapping[str, object], usage: Sequence[str]
) -> str:
    """`facts` are more rows for its first table, and `usage` is paragraphs of Markdown."""
    config, provenance = bundle.config, bundle.provenance
    on_the_hub = [name for name in provenance.base_models if HUB_ID.fullmatch(name)]
    base_models = (
        f"[{name}](https://huggingface.co/{name})" if name in on_the_hub else as_code(name)
        for name in provenance.base_models
    )
    rows = {
        "Base model": ", ".join(base_models),
        "Checkpoint": bundle.step is not None and describe_step(bundle.step),
        "Pictures": config.vision and config.vision.size_in_words,
        "Text": config.text and f"up to {config.text.length} tokens",
        **facts,
    }
    parts = [
        _metadata(library, on_the_hub),
        "# A model exported by vlmo-jax",
        _table(["", ""], [[name, str(value)] for name, value in rows.items() if value]),
    ]
    if provenance.history:
        parts += ["## Training", "\n".join(f"1. {change}" for change in provenance.history)]
    if provenance.scores:
        parts += ["## Scores", _score_table(provenance.scores)]
    return "\n\n".join([*parts, "## Use", *usage, UPLOAD])


def python_block(program: str) -> str:
    return f"```python\n{program.strip()}\n```"


def _metadata(library: str, base_models: list[str]) -> str:
    """What the hub reads. JSON is YAML too."""
    keys = {"library_name": library, "tags": ["vlmo-jax", "vision-language"]}
    keys |= {"base_model": base_models} if base_models else {}
    return "\n".join(["---", *(f"{key}: {json.dumps(keys[key])}" for key in keys), "---"])


def _score_table(scores: Scores) -> str:
    names = dict.fromkeys(name for column in scores.values() for name in column)
    rows = [
        [
            as_code(name),
            *(f"{round(x[name], 3):.10g}" if name in x else "" for x in scores.values()),
        ]
        for name in names
    ]
    return _table(["", *map(as_code, scores)], rows)


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def own_card(bundle: Bundle) -> str:
    """For this library's own format."""
    config = bundle.config
    frames = config.vision and config.vision.stack.frames
    facts = {
        "Backbone": "one MoME stack" if config.is_mome else "a tower per modality",
        "Parameters": f"{sum(weight.size for weight in bundle.weights.values()):,}",
        "Video": frames and f"attention across up to {frames} frames",
        "Scene text": config.scene_text and f"ranked by `{config.scene_text.ranking}`; needs OCR",
        "Fusion layers": config.fusion and _describe_fusion(config.fusion),
        "Heads": ", ".join(config.heads),
    }
    dual = config.has_vectors
    calls = {
        'model.embed_images(["photo.jpg"])': dual or not config.text,
        'model.embed_videos(["clip.mp4"])': frames,
        'model.embed_texts(["a dog on a beach"])': dual or not config.vision,
        'model.match(["photo.jpg"], ["a dog on a beach"])': "itm" in config.heads,
        'model.answer("photo.jpg", "what animal is this?")': "vqa" in config.heads,
        'model.caption(["photo.jpg"])': "caption" in config.heads,
    }
    program = 'import vlmo_jax\n\nmodel = vlmo_jax.load(".")  # this folder, or its hub id\n'
    program += "\n".join(call for call, possible in calls.items() if possible)
    return model_card(bundle, "vlmo-jax", facts, [python_block(program)])


def _describe_fusion(fusion: FusionConfig) -> str:
    clips = f", which read {fusion.frames} frames of a video" if fusion.frames > 1 else ""
    return f"{fusion.stack.layers}{clips}{'; they need OCR' if fusion.sign_slots else ''}"
