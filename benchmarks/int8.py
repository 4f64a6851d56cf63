"""The speed and recall of an int8 ONNX export of SigLIP, beside the float32 one, on one core.

vlmo export google/siglip-base-patch16-224 --format=onnx --out=float32
vlmo export google/siglip-base-patch16-224 --format=onnx --int8 --out=int8
python benchmarks/int8.py float32 int8 --karpathy=dataset_flickr8k.json --media=images
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from tokenizers import Tokenizer

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.paired import places_of, print_table

BATCH, SIDE = 4, 224


def embed(graphs: list[Path], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The graphs take turns on each batch, so that other work on the machine slows both alike."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [onnxruntime.InferenceSession(graph, options) for graph in graphs]
    count = len(next(iter(inputs.values())))
    seconds, parts = np.zeros(2), []
    for start in range(0, count, BATCH):
        batch = {name: rows[start : start + BATCH] for name, rows in inputs.items()}
        for number, session in enumerate(sessions):
            began = time.process_time()
            parts.append(session.run(None, batch)[0])
            seconds[number] += time.process_time() - began

    exact, quantised = np.concatenate(parts[::2]), np.concatenate(parts[1::2])
    cosines = np.sum(exact * quantised, axis=1)
    print(
        f"{graphs[0].name}: {count / seconds[0]:.1f} and {count / seconds[1]:.1f} a CPU-second, "
        f"{seconds[0] / seconds[1]:.2f} times; cosine {cosines.mean():.4f}, "
        f"at least {cosines.min():.4f}",
        flush=True,
    )
    return [exact, quantised]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exports", nargs=2, type=Path, help="float32's folder, then int8's")
    parser.add_argument("--karpathy", required=True, type=Path)
    parser.add_argument("--media", required=True, type=Path)
    parser.add_argument("--split", default="test")
    flags = parser.parse_args()

    listed = json.loads(flags.karpathy.read_text(encoding="utf-8"))["images"]
    photos = [each for each in listed if each["split"] == flags.split]
    opened = (Image.open(flags.media / each["filename"]).convert("RGB") for each in photos)
    pixels = np.stack([np.asarray(each.resize((SIDE, SIDE))) for each in opened])
    captions = [sentence["raw"] for each in photos for sentence in each["sentences"]]
    rows = Tokenizer.from_file(str(flags.exports[0] / "tokenizer.json")).encode_batch(captions)
    words = {
        "input_ids": np.array([row.ids for row in rows], np.int32),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int32),
    }

    pictures = embed([each / "image.onnx" for each in flags.exports], {"pixels": pixels})
    texts = embed([each / "text.onnx" for each in flags.exports], words)
    owners = np.repeat(np.arange(len(photos)), [len(each["sentences"]) for each in photos])
    places = {
        name: places_of(queries @ gallery.T, owners)
        for name, queries, gallery in zip(("float32", "int8"), texts, pictures, strict=True)
    }
    print_table(flags.split, places, "float32", owners)


if __name__ == "__main__":
    main()
