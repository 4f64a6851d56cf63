"""MSR-VTT. Its split lists decide, since the 9k cut trains on clips that the JSON calls test."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.tables.rows import read_rows
from vlmo_jax.data.text_files import read_json, read_lines, reading
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.storage.pickles import read_pickle

TEST_1K_A = ("MSRVTT_JSFUSION_test.csv", "val_list_jsfusion.txt", "test_list.txt")
TRAIN_9K = ("MSRVTT_train.9k.csv", "train_list_jsfusion.txt", "MSRVTT_train.csv", "train_list.txt")
LISTS: dict[str, dict[str, tuple[str, ...]]] = {
    "9k": {"train": TRAIN_9K, "test": TEST_1K_A},
    "all_captions": {"train": TRAIN_9K, "test": TEST_1K_A},
    "7k": {"train": ("MSRVTT_train.7k.csv",), "test": TEST_1K_A},
    "full": {split: (f"{split}_list_full.txt",) for split in ("train", "val", "test")},
}
OFFICIAL = ("train_val_videodatainfo.json", "test_videodatainfo.json")
FOLDERS = ("videos/all", "TrainValVideo", "TestVideo", "MSRVTT_Videos")

Captions = dict[str, list[str]]


def read(source: Source) -> Iterator[Example]:
    protocol = source.protocol.lower() or "9k"
    if protocol not in LISTS:
        raise unknown("protocol", protocol, LISTS)
    captions = _captions(source)
    for split, names in LISTS[protocol].items():
        path = source.needed(*names)
        with reading(path, "an MSR-VTT split list"):
            listed = _listed(source, path, captions)
            if protocol == "all_captions":  # in place of 1k-A's one query a clip
                listed = {id: captions[id] for id in listed}
            for id, texts in listed.items():
                if not texts:
                    raise UserError(
                        f"{path} lists {id}, which no annotation file has captions for."
                    )
                yield Example(id, split, captions=texts, video=source.video(id, FOLDERS))


def _captions(source: Source) -> Captions:
    whole = ("MSRVTT_data.json", "videodatainfo.json", "MSR_VTT.json")
    first = source.needed(*whole, *OFFICIAL)
    captions = defaultdict(list)
    for path in [first] if first.name in whole else filter(None, map(source.first, OFFICIAL)):
        with reading(path, "an MSR-VTT annotation file"):
            content = read_json(path)
            frozen = "annotations" in content
            for each in content["annotations" if frozen else "sentences"]:
                captions[each["image_id" if frozen else "video_id"]].append(each["caption"])
    return captions


def _listed(source: Source, path: Path, captions: Captions) -> Captions:
    """The clips of a list with their captions. In 1k-A a clip has one query."""
    if path.suffix == ".csv":
        rows = read_rows(path, {"file": ["video_id"]}, {"query": ["sentence"]})
        queries: Captions = defaultdict(list)
        for _, row in rows:
            queries[row["file"]] += [row["query"]] if row["query"] else []
        return {id: texts or captions[id] for id, texts in queries.items()}
    listed = {id: captions[id] for _, id in read_lines(path)}
    if path.name != "val_list_jsfusion.txt":
        return listed
    choices = source.needed("jsfusion_val_caption_idx.pkl", TEST_1K_A[0])
    with reading(choices, "1k-A's choice of captions"), choices.open("rb") as file:
        index = read_pickle(file)
        return {id: texts[index[id] : index[id] + 1] for id, texts in listed.items()}
