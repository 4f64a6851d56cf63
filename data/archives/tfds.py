"""A dataset that TensorFlow Datasets (TFDS) has already built, read without TensorFlow."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from vlmo_jax.data.example import MAX_FILE_BYTES, Example
from vlmo_jax.data.messages import listed, quoted
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import split_name
from vlmo_jax.data.text_files import read_json, reading
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.datasets import MANIFEST, data_root
from vlmo_jax.pipeline.record import example_proto

INFO = "dataset_info.json"
VERSION = re.compile(r"\d+\.\d+\.\d+")
USUAL = {  # the features that are taken without a flag
    "image": ("image",),
    "caption": ("captions/text", "captions", "caption", "text", "label"),
    "id": ("image/filename", "file_name", "filename", "id", "image/id", "image_id"),
}


def find(name: str, data_dir: str) -> Path:
    """The folder of NAME[/CONFIG][:VERSION], in its latest version. `name` may also be a folder."""
    dataset, _, version = name.partition(":")
    places = [data_root(data_dir) / dataset, data_root() / dataset, Path(dataset).expanduser()]
    # As a name, `.` would be the folder of all datasets.
    for place in places[-1:] if name.startswith(".") else places:
        found = [
            info.parent
            for folders in ("", "*/", "*/*/")
            for info in place.glob(folders + INFO)
            if not info.with_name(MANIFEST).exists()
            and (not folders or VERSION.fullmatch(info.parent.name))
            and version in ("", info.parent.name)
        ]
        configs = sorted({folder.parent.name for folder in found})
        if len(configs) > 1 and (default := place / ".config/metadata.json").exists():
            with reading(default, "TFDS's choice of a config"):
                config = read_json(default)["default_config_name"]
            configs = [config] if config in configs else configs
        if len(configs) > 1:
            raise UserError(f"{name} has the configs {listed(configs)}. Name one: {name}/CONFIG.")
        if versions := [folder for folder in found if folder.parent.name in configs]:
            return max(versions, key=lambda each: list(map(int, re.findall(r"\d+", each.name))))
    raise UserError(
        f"No TFDS dataset {name!r} is built in {data_root(data_dir)}. Build it with `tfds build "
        f"{name}`, or give the path of its folder."
    )


def is_registered(name: str) -> bool:
    """Whether TFDS has a dataset of its own by this name, which its `data_source` would open."""
    import tensorflow_datasets as tfds

    return name in tfds.list_builders(with_community_datasets=False)


def read(source: Source) -> Iterator[Example]:
    import tensorflow_datasets as tfds

    with reading(source.path, "a TFDS dataset that opens without TensorFlow"):
        info = tfds.builder_from_directory(source.path).info
        features = dict(_leaves(info.features))
    pictures = [name for name, each in features.items() if isinstance(each, tfds.features.Image)]
    texts = [name for name in features if name not in pictures]
    image = _choose(source, "image", pictures, otherwise=pictures if len(pictures) == 1 else ())
    caption = _choose(source, "caption", texts)
    id = _choose(source, "id", texts, otherwise=[""])
    if absent := [name for name in source.kept_columns if name not in texts]:
        raise UserError(f"--columns names {quoted(absent[0])}. The features are {listed(texts)}.")

    for split, shards in info.splits.items():
        for number, fields in enumerate(_examples(shards)):
            origin = f"{split}/{number}"
            values = {
                name: _texts(fields[name], features[name], origin, name)
                for name in (caption, id, *source.kept_columns)
                if name
            }
            captions = values[caption] or [""]
            columns = {name: _per_caption(values[name], captions) for name in source.kept_columns}
            frames = fields[image].bytes_list.value
            yield Example(
                "".join(values.get(id, ())) or origin,
                split_name(split),
                [partial(bytes, frame) for frame in frames],
                captions,
                origin=f"{source.path}, {origin}",
                problem="" if len(frames) == 1 else f"It has {len(frames)} pictures, and not one.",
                columns=columns,
            )


def _leaves(feature: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain feature, under the name by which it is stored, such as `captions/text`."""
    import tensorflow_datasets as tfds

    if isinstance(feature, tfds.features.Sequence):
        yield from _leaves(feature.feature, name)
    elif isinstance(feature, tfds.features.FeaturesDict):
        for key, inner in feature.items():
            yield from _leaves(inner, f"{name}/{key}" if name else key)
    else:
        yield name, feature


def _choose(source: Source, role: str, names: Sequence[str], otherwise: Sequence[str] = ()) -> str:
    asked = source.columns.get(role)
    found = [name for name in ([asked] if asked else USUAL[role]) if name in names]
    if found or (otherwise and not asked):
        return (found or otherwise)[0]
    raise UserError(
        f"{source.path} has no {role} feature {quoted(asked or USUAL[role][0])}. Pass "
        f"--{role}_feature with one of these: {listed(names)}."
    )


def _texts(stored: Any, feature: Any, origin: str, name: str) -> list[str]:
    """A feature's values as text. A class's number becomes its name."""
    kind = stored.WhichOneof("kind")
    values = getattr(stored, kind).value if kind else []
    if hasattr(feature, "int2str"):  # -1 is a test set's "no label"
        return [feature.int2str(value).replace("_", " ") for value in values if value >= 0]
    try:
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values]
    except UnicodeDecodeError as error:
        raise UserError(f"The feature {name} of {origin} is not text. Name another.") from error


def _per_caption(values: list[str], captions: list[str]) -> list[str]:
    return values if len(values) == len(captions) else [", ".join(values)] * len(captions)


def _examples(split: Any) -> Iterator[Mapping[str, Any]]:
    """The stored fields of each example of a split."""
    readers = {"tfrecord": _tfrecords, "array_record": _array_records, "parquet": _parquet}
    format = split.filename_template.filetype_suffix or "tfrecord"
    if format not in readers:
        raise UserError(f"TFDS's {format} files cannot be read. Build it as {listed([*readers])}.")
    for shard, length in zip(map(Path, split.filepaths), split.shard_lengths, strict=True):
        with reading(shard, "a whole shard of a TFDS dataset"):
            count = 0
            for content in readers[format](shard):
                count += 1
                yield example_proto().FromString(content).features.feature
            if count != length:
                raise ValueError(f"it has {count:,} of its {length:,} examples")


def _tfrecords(path: Path) -> Iterator[bytes]:
    """Each is its length in 8 bytes, a checksum in 4, its content, and another checksum."""
    with path.open("rb") as file:
        while header := file.read(12):
            (length,) = struct.unpack("<Q4x", header)
            if length > MAX_FILE_BYTES:
                raise ValueError(f"an example is damaged, or over {MAX_FILE_BYTES >> 20} MiB")
            content = file.read(length)
            if len(file.read(4)) < 4:
                raise ValueError("it is cut off")
            yield content


def _array_records(path: Path) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path))
    try:
        for _ in range(reader.num_records()):
            yield reader.read()
    finally:
        reader.close()


def _parquet(path: Path) -> Iterator[bytes]:
    import pyarrow.parquet

    for batch in pyarrow.parquet.ParquetFile(path).iter_batches(64, columns=["data"]):
        yield from batch["data"].to_pylist()
