"""The dual encoder as ONNX graphs, which jax2onnx traces from the model's own code."""

import logging
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Array, Float

from vlmo_jax.checkpoints.bundle import TOKENIZER, Bundle
from vlmo_jax.checkpoints.exports import CARD
from vlmo_jax.console import log
from vlmo_jax.errors import UserError
from vlmo_jax.exporting.cards import onnx_card
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig, TextConfig
from vlmo_jax.models.layers import unit
from vlmo_jax.models.model import Model

INSTALL = "pip install -e '.[onnx]' && pip install --no-deps jax2onnx==0.17.1"
OPSET = 21
OUTPUT = "vectors"
TOLERANCE = 1e-4
CHECKED_ROWS = 3
LEAST_INT8_COSINE = 0.9  # under this, the graph is another model
# Errors in these reach every layer, and their products are a small part of the work.
KEPT_IN_FLOAT = ("patch_embedding/patch/kernel",)

Inputs = dict[str, np.ndarray]  # by name, in the order of the function's arguments


class Graph(NamedTuple):
    """What becomes one file: a function that gives unit vectors, and a few rows to check it on."""

    function: Callable[..., Array]
    inputs: Inputs


def check_installed() -> None:
    try:
        import jax2onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise UserError(
            f"--format=onnx needs the `onnx` extra and jax2onnx ({error}). In the project's "
            f"folder: {INSTALL}"
        ) from error


def write_onnx(bundle: Bundle, folder: Path, int8: bool = False) -> dict[str, float]:
    """Each graph is run in onnxruntime, and has to give our vectors.

    With `int8` it is then quantised. Returns each such file's mean cosine with the model.
    """
    config = bundle.config
    if config.vision and config.text and not config.has_vectors:
        raise UserError(
            "--format=onnx writes the dual encoder, and this model has none. Train it with "
            "loss.itc, or leave out --format for this library's own."
        )
    if config.vision and config.vision.max_patches:
        raise UserError(
            "--format=onnx writes graphs for square pictures, and this model takes any shape. Use "
            "--format=transformers, or leave out --format for this library's own."
        )
    graphs = _graphs(bundle)
    with jax.default_matmul_precision("highest"):  # an accelerator would round to fewer bits
        expected = {
            name: np.asarray(jax.jit(graph.function)(*graph.inputs.values()))
            for name, graph in graphs.items()
        }
    cosines = {}
    for name, graph in graphs.items():
        log.info(f"Converting {name}. For a large model this takes a minute or more.")
        try:
            _convert(graph, folder / name)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each operation's converter has its own kinds
            raise UserError(
                f"jax2onnx cannot make {name} with JAX {jax.__version__}: {str(error)[:300]}\n"
                f"Nothing was exported. The version that is known to work comes with: {INSTALL}"
            ) from error
        _check(folder / name, graph.inputs, expected[name])
        if int8:
            cosines[name] = _quantise(folder / name, bundle, graph.inputs, expected[name])

    if tokenizer := bundle.tokenizer:
        (folder / TOKENIZER).write_text(tokenizer.to_json(), encoding="utf-8")
        if config.scene_text:
            reader = tokenizer.with_length(config.scene_text.encoder.length).to_json()
            (folder / "scene_text_tokenizer.json").write_text(reader, encoding="utf-8")
    signatures = {name: _signature(graphs[name].inputs, expected[name]) for name in graphs}
    (folder / CARD).write_text(onnx_card(bundle, signatures, cosines), encoding="utf-8")
    for weights in folder.glob("*.data"):
        shutil.copymode(folder / CARD, weights)  # onnx's is owner-only
    return cosines


def _graphs(bundle: Bundle) -> dict[str, Graph]:
    config, rng = bundle.config, np.random.default_rng(0)
    variables = {"params": jax.device_put(unflatten_dict(bundle.weights, sep="/"))}
    model = Model(config, Compute())  # float32, whatever this machine would choose

    def visual(pixels: Array, *ocr: Array) -> Array:
        frames = pixels if pixels.ndim == 5 else pixels[:, None]
        if ocr:
            input_ids, mask, boxes, found = ocr
            ocr = input_ids, mask.sum(axis=1), boxes, found
        return unit(model.bind(variables).encode_visual(frames, *ocr))

    def text(input_ids: Array, mask: Array) -> Array:
        return model.bind(variables).encode_text(input_ids, mask.sum(axis=1))

    graphs = {}
    if config.vision:
        graphs["image.onnx"] = Graph(visual, _random_pictures(config, (), rng))
        if config.vision.stack.time_layers:
            frames = config.vision.stack.frames
            graphs["video.onnx"] = Graph(visual, _random_pictures(config, (frames,), rng))
    if config.text:
        graphs["text.onnx"] = Graph(text, _random_texts(config.text, rng))
    return graphs


def _random_pictures(
    config: ModelConfig, frames: tuple[int, ...], rng: np.random.Generator
) -> Inputs:
    vision = config.vision_side
    pixels = rng.integers(256, size=(CHECKED_ROWS, *frames, *vision.frame_shape), dtype="u1")
    inputs = {"pixels": pixels.astype(vision.pixel_type)}
    if not config.scene_text:
        return inputs
    encoder = config.scene_text.encoder
    return {
        **inputs,
        **{f"ocr_{name}": rows for name, rows in _random_texts(encoder, rng).items()},
        "ocr_boxes": rng.random((CHECKED_ROWS, encoder.length, 4), np.float32),
        "ocr_found": np.arange(CHECKED_ROWS) > 0,
    }


def _random_texts(text: TextConfig, rng: np.random.Generator) -> Inputs:
    lengths = np.linspace(1, text.length, CHECKED_ROWS).round()
    return {
        "input_ids": rng.integers(text.vocab_size, size=(CHECKED_ROWS, text.length), dtype="i4"),
        "attention_mask": (np.arange(text.length) < lengths[:, None]).astype(np.int32),
    }


def _convert(graph: Graph, path: Path) -> None:
    from jax2onnx import to_onnx
    from jax2onnx.plugins.plugin_system import PLUGIN_REGISTRY, import_all_plugins

    shapes = [jax.ShapeDtypeStruct(("batch", *x.shape[1:]), x.dtype) for x in graph.inputs.values()]
    # The converter cannot read an inner `jit` of JAX 0.12, so those are traced in line.
    with _quiet(), jax.disable_jit():
        # This one plugin insists on flax.nnx, which Flax 0.12.12 cannot import under JAX 0.12.2.
        # Without it, SiLU is converted as the product that it is.
        import_all_plugins()
        PLUGIN_REGISTRY.pop("jax.nn.silu", None)
        to_onnx(
            graph.function,
            shapes,
            model_name=path.stem,
            opset=OPSET,
            input_names=list(graph.inputs),
            output_names=[OUTPUT],
            return_mode="file",
            output_path=path,
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """The converter warns of each of its inner values. `_check` is what judges its work."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _check(path: Path, inputs: Inputs, expected: np.ndarray) -> None:
    run = _open(path)
    for count in (1, CHECKED_ROWS):
        vectors = run({name: rows[:count] for name, rows in inputs.items()})
        difference = np.abs(vectors - expected[:count]).max()
        if not difference <= TOLERANCE:
            raise UserError(
                f"In onnxruntime, {path.name} differs from the model by {difference:.2g}, so "
                f"nothing was exported. The versions that are known to work come with: {INSTALL}"
            )


def _quantise(path: Path, bundle: Bundle, inputs: Inputs, expected: np.ndarray) -> float:
    from vlmo_jax.exporting.int8 import quantise  # it imports onnx

    quantise(path, [bundle.weights[each] for each in KEPT_IN_FLOAT if each in bundle.weights])
    cosine = float(np.sum(_open(path)(inputs) * expected, axis=1).mean())
    if not cosine >= LEAST_INT8_COSINE:
        raise UserError(
            f"In int8, {path.name} has a cosine of only {cosine:.3f} with the model, so nothing "
            "was exported. Leave out --int8."
        )
    return cosine


def _open(path: Path) -> Callable[[Inputs], Float[np.ndarray, "batch width"]]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[0]


def _signature(inputs: Inputs, output: np.ndarray) -> str:
    def describe(name: str, rows: np.ndarray) -> str:
        return f"`{name}` {rows.dtype} [{', '.join(['batch', *map(str, rows.shape[1:])])}]"

    arguments = ", ".join(describe(name, rows) for name, rows in inputs.items())
    return f"from {arguments} to {describe(OUTPUT, output)}"
