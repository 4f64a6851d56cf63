"""SigLIP B/16 from photo files to vectors on one core, beside three other runtimes.

    python benchmarks/embedding.py [--output=FILE.json]

It needs the `bench` extra. All sides run in this process and take turns. The peers share
transformers' image processor, and each runtime has its default settings but for one thread.
"""

# ruff: noqa: E402
import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # before any runtime counts the cores
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or its import reports home

import numpy as np
import onnxruntime
import openvino
import torch
from PIL import Image
from transformers import AutoImageProcessor, SiglipVisionModel, logging

import vlmo_jax
from benchmarks.photos import LARGE, SMALL, write_photos
from vlmo_jax.models.hardware import has_bfloat16_units

SIGLIP = "google/siglip-base-patch16-224"
CALLS = [(SMALL, 1), (SMALL, 5), (SMALL, 17), (SMALL, 48), (LARGE, 8)]  # a size, and how many
PEER_BATCH = 8  # larger ones are no quicker on one core

Side = Callable[[list[Path]], np.ndarray]


def from_files(tower: Callable[[np.ndarray], Any]) -> Side:
    processor = AutoImageProcessor.from_pretrained(SIGLIP)

    def embed(files: list[Path]) -> np.ndarray:
        blocks = []
        for start in range(0, len(files), PEER_BATCH):
            images = [Image.open(file) for file in files[start : start + PEER_BATCH]]
            blocks.append(tower(processor(images, return_tensors="np")["pixel_values"]))
        vectors = np.concatenate(blocks)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return embed


def in_transformers(dtype: Any) -> Side:
    model = SiglipVisionModel.from_pretrained(SIGLIP, dtype=dtype)

    @torch.inference_mode()
    def tower(pixels: np.ndarray) -> np.ndarray:
        return model(torch.tensor(pixels, dtype=dtype)).pooler_output.float().numpy()

    return from_files(tower)


def write_graph(file: Path) -> None:
    """transformers' own model, as torch exports it."""
    model, example = SiglipVisionModel.from_pretrained(SIGLIP), torch.zeros(2, 3, 224, 224)
    names = {"input_names": ["pixels"], "output_names": ["tokens", "pooled"]}
    shapes = [{0: "batch"}]
    torch.onnx.export(model, (example,), file, dynamic_shapes=shapes, verbose=False, **names)


def all_sides(graph: Path) -> dict[str, Side]:
    logging.set_verbosity_error()  # each load would list the text tower's unused weights
    torch.set_num_threads(1)
    write_graph(graph)
    one_thread = onnxruntime.SessionOptions()
    one_thread.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, one_thread)
    compiled = openvino.Core().compile_model(graph, "CPU", {"INFERENCE_NUM_THREADS": 1})
    # Without the units, bfloat16 takes transformers seven times as long.
    types = ["float32", "bfloat16"] if has_bfloat16_units() else ["float32"]
    return {
        **{f"transformers, {name}": in_transformers(getattr(torch, name)) for name in types},
        "ONNX Runtime": from_files(lambda pixels: session.run(["pooled"], {"pixels": pixels})[0]),
        "OpenVINO": from_files(lambda pixels: compiled(pixels)["pooled"]),
        "ours, float32": vlmo_jax.load(SIGLIP, dtype="float32").embed_images,
        "ours": vlmo_jax.load(SIGLIP).embed_images,
    }


def rates(sides: dict[str, Side], files: list[Path], turns: int) -> dict[str, float]:
    """Pictures a CPU-second: the median of the turns, after one in which a side may compile."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + turns):
        vectors = []
        for name, embed in sides.items():
            start = time.process_time()
            vectors.append(embed(files))
            seconds[name].append(time.process_time() - start)
        assert np.sum(np.array(vectors) * vectors[0], axis=-1).min() > 0.99, "the sides differ"
    return {name: len(files) / statistics.median(each[1:]) for name, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="write the rates to this JSON file")
    parser.add_argument("--turns", type=int, default=3)
    flags, table = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        sides = all_sides(Path(scratch, "tower.onnx"))
        print(f"| a call | {' | '.join(sides)} | ratio to transformers |")
        for size, count in CALLS:
            row = rates(sides, write_photos(Path(scratch), count, size), flags.turns)
            peer = max(rate for name, rate in row.items() if name.startswith("transformers"))
            table[name := f"{count} of {size[0]} x {size[1]}"] = row
            cells = " | ".join(f"{rate:.1f}" for rate in row.values())
            print(f"| {name} | {cells} | {row['ours'] / peer:.2f} |", flush=True)
    if flags.output:
        flags.output.write_text(json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main()
