"""Objects that people already have: COCO instance files, and the OA-Trans authors' `.npz` files."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_json, reading
from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import DETECTED_FRAMES
from vlmo_jax.media.video import Video
from vlmo_jax.pipeline.record import Detection
from vlmo_jax.storage.pickles import read_pickle

VOCABULARY = "objects_vocab.txt"


class ObjectIndex:
    """Finds objects by the name of a picture's or a video's file, without its extension."""

    def __init__(self, path: Path) -> None:
        source = Source(path)
        self._listed: dict[str, dict[Path, list[Detection]]] = defaultdict(dict)
        self._folders: dict[str, set[Path]] = defaultdict(set)  # read only when they are asked for
        for file in source.files("**/instances_*.json", "**/[0-7].npz"):
            if file.suffix.lower() == ".npz":
                self._folders[_key(file.parent.name)].add(file.parent)
            else:
                with reading(file, "a COCO instances file"):
                    for name, objects in _coco(file):
                        self._listed[_key(name.name)][file / name] = objects
        if self._folders:
            names = source.first(VOCABULARY)
            if not names:
                raise UserError(f"The .npz files hold class numbers. Put {VOCABULARY} in {path}.")
            with reading(names, "a list of classes"):
                lines = names.read_text(encoding="utf-8-sig").splitlines()
            self._tags = dict(enumerate(line.partition(",")[0].strip().lower() for line in lines))

    def find(self, file: Path) -> list[Detection] | None:
        listed = self._listed.get(_key(file.name), {})
        places = sorted(self._folders.get(_key(file.name), listed))
        if not places:
            return None
        place, *others = [each for each in places if _same_folder(each, file)] or places
        if others:
            raise UserError(f"The objects of {file} could be {place} or {others[0]}. Keep one.")
        if place in listed:
            return listed[place]
        paths = ((frame, place / f"{frame}.npz") for frame in range(DETECTED_FRAMES))
        return [each for frame, path in paths if path.exists() for each in self._npz(path, frame)]

    def added_to(self, read: Callable[[], Iterable[Example]]) -> Iterator[Example]:
        """A file that no entry names has no objects, but some file has to be named."""
        file, named = None, False
        for example in read():
            file = next(iter(example.files), Path(example.id))
            objects = self.find(file) if example.pictures or example.video else None
            if objects and example.video and example.video != Video(example.video.file):
                raise UserError(
                    f"{example.id} is a part of a video, and --objects_from describes whole ones. "
                    "Leave it out, and run `vlmo annotate NAME --objects`."
                )
            named |= objects is not None
            yield replace(example, objects=objects or ())
        if file and not named:
            raise UserError(f"--objects_from names none of the files, such as {file.name}.")

    def _npz(self, path: Path, frame: int) -> list[Detection]:
        with reading(path, "an OA-Trans object file"):
            with zipfile.ZipFile(path) as archive:
                boxes = np.lib.format.read_array(archive.open("bbox.npy"), allow_pickle=False)
                # `info` is a pickle behind an array's header, and NumPy would run it.
                np.lib.format.read_magic(pickled := archive.open("info.npy"))
                np.lib.format.read_array_header_1_0(pickled)
                (info,) = read_pickle(pickled)
            if beyond := set(map(int, info["objects_id"])) - self._tags.keys():
                raise UserError(f"{path} has class {min(beyond)}, which {VOCABULARY} lacks.")
            size = info["image_w"], info["image_h"]
            found = zip(info["objects_id"], boxes, info["objects_conf"], strict=True)
            return [
                Detection(frame, self._tags[c], _shares(b, size), float(s)) for c, b, s in found
            ]


def _coco(path: Path) -> Iterable[tuple[Path, list[Detection]]]:
    """A crowd is no one object, and is left out."""
    content = read_json(path)
    tags = {each["id"]: each["name"] for each in content["categories"]}
    images = {each["id"]: each for each in content["images"]}
    objects: dict[int, list[Detection]] = {id: [] for id in images}
    for each in content["annotations"]:
        if not each.get("iscrowd"):
            (x, y, width, height), image = each["bbox"], images[each["image_id"]]
            box = _shares([x, y, x + width, y + height], (image["width"], image["height"]))
            score = float(each.get("score", 1))
            objects[image["id"]].append(Detection(0, tags[each["category_id"]], box, score))
    found = {Path(images[id]["file_name"].replace("\\", "/")): each for id, each in objects.items()}
    if len(found) < len(objects):
        raise UserError(f"{path} has pictures with the same file name. Give each its own.")
    return found.items()


def _same_folder(place: Path, file: Path) -> bool:
    """COCO names a split's file after its folder: instances_val2017.json lists val2017/."""
    return place.parent.name.removeprefix("instances_").removesuffix(".json") == file.parent.name


def _shares(box: Iterable[float], size: tuple[float, float]) -> tuple[float, ...]:
    if not min(size) > 0:
        raise ValueError(f"a picture's size is {size}")
    x0, y0, x1, y1 = box = tuple(map(float, box))
    if not (x0 <= x1 and y0 <= y1):
        raise ValueError(f"a box has the corners {box}")
    return tuple(np.divide(box, size * 2).clip(0, 1).tolist())


def _key(name: str) -> str:
    """COCO's 2014 names end in the 2017 ones."""
    return re.sub(r"^COCO_[a-z]+\d{4}_|\.[A-Za-z][A-Za-z0-9]{1,3}$", "", name)
