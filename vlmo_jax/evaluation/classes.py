"""Zero-shot classification's side of the texts: classes, their names, and a vector for each."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.reader import CLASS_COLUMN, Texts
from vlmo_jax.inference.encoder import Encoder, unit_length
from vlmo_jax.inference.runner import Runner
from vlmo_jax.pipeline.datasets import Split

SLOT = "{}"  # where a template takes the class's name
PHOTO = "a photo of a {}."
MOST_TEMPLATES, MOST_FILE_BYTES = 1000, 50 * 2**20


def class_of(record: Texts) -> str:
    """Its `class` column, or else its one caption."""
    classes = set(record.classes or record.captions)
    if len(classes) != 1 or not next(iter(classes)).strip():
        raise UserError(
            f"Classification needs one class for each picture, and {record.id!r:.200} has "
            f"{sum(bool(each.strip()) for each in classes)}. `vlmo prepare classes FOLDER` makes "
            f"such a dataset, as does a table with --columns={CLASS_COLUMN}."
        )
    return classes.pop()


def default_name(label: str) -> str:
    """What a prompt calls a class."""
    return label.replace("_", " ")


def holds_classes(split: Split) -> bool:
    """Whether its captions only name its classes, as `vlmo prepare classes` writes them."""
    if CLASS_COLUMN not in split.columns:
        return False
    first = split[0]
    return first.captions == (default_name(first.columns[CLASS_COLUMN][0]).strip(),)


def prompts(names: Sequence[str], templates: Sequence[str]) -> list[str]:
    """Class by class. Nothing but the slot is special in a template."""
    return [template.replace(SLOT, name) for name in names for template in templates]


def class_vectors(
    run: Runner, names: Sequence[str], templates: Sequence[str]
) -> Float[np.ndarray, "classes width"]:
    """The mean of each class's prompts, scaled to unit length, as CLIP's authors make it."""
    texts = prompts(names, templates)
    vectors = Encoder(run).texts(texts)
    return unit_length(vectors.reshape(len(names), len(templates), -1).mean(axis=1))


def read_templates(text: str) -> list[str]:
    """One template, or the name of a file that has one on each line."""
    if SLOT in text:
        return [text]
    lines = _read("--templates", text, f"be a text with {SLOT} for the class, or ").splitlines()
    templates = [line.strip() for line in lines if line.strip()]
    if not 1 <= len(templates) <= MOST_TEMPLATES:
        raise UserError(f"{text} must hold from 1 to {MOST_TEMPLATES:,} templates, one a line.")
    for template in templates:
        if SLOT not in template:
            raise UserError(
                f"The template {template!r:.200} in {text} has no {SLOT} for the class."
            )
    return templates


def read_class_names(file: str) -> dict[str, str]:
    """A JSON object from each class, as its folder is called, to what prompts call it."""
    content = _read("--class_names", file)
    try:
        names = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not valid JSON: {error}.") from error
    if not isinstance(names, Mapping):
        raise UserError(f'{file} must hold one JSON object, such as {{"n01440764": "tench"}}.')
    for label, name in names.items():
        if not isinstance(name, str) or not name.strip():
            raise UserError(f"{file} must give {label!r:.80} a name, and gives {name!r:.80}.")
    return dict(names)


def _read(flag: str, name: str, alternative: str = "") -> str:
    path = Path(name).expanduser()
    if not path.is_file() or path.stat().st_size > MOST_FILE_BYTES:
        most = MOST_FILE_BYTES >> 20
        raise UserError(f"{flag} must {alternative}name a file of up to {most} MiB: {name!r:.200}")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
