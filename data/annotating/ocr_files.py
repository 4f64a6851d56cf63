"""OCR that people already have, looked up by the name of a picture's file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from vlmo_jax.data.example import Example, Found
from vlmo_jax.data.locating import composed
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_json, read_lines, reading
from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import SUFFIXES

NUMBER = r"(-?\d+(?:\.\d+)?)"
QUADRILATERAL = re.compile(rf"{NUMBER}\s*,\s*" * 8 + "(.*)")  # the ViSTA release, ICDAR 2015
RECTANGLE = re.compile(rf"{NUMBER}[,\s]+" * 4 + '"(.*)"')  # ICDAR 2013
UNREADABLE = "###"

Entries = Iterator[tuple[Path, list[Found]]]  # a picture's folder and name, and its words


class Entry(NamedTuple):
    """The words of one picture, and the file that they came from."""

    origin: str
    words: list[Found]


class OcrIndex:
    """Finds a picture's words by its name or, where names repeat, by its folder and name."""

    def __init__(self, path: Path) -> None:
        self._entries: dict[tuple[bool, str, str], list[Entry]] = defaultdict(list)
        readers = {".txt": _lines, ".json": _json, ".xml": _icdar_2003}
        files = [file for file in Source(path).files("**/*") if file.suffix.lower() in readers]
        if not files:
            raise UserError(f"--ocr_from takes .txt, .json or .xml files, and {path} has none.")
        for file in files:
            with reading(file, "an OCR file of a known format"):
                for name, words in readers[file.suffix.lower()](file):
                    entry = Entry(f"{name.name} in {file}", [w for w in words if w.text.strip()])
                    stems = {False: name.name}
                    if file.suffix.lower() == ".txt":  # PREFIX_STEM.txt; a stem may hold _ too
                        stems[True] = name.name.partition("_")[2]
                    for (prefixed, stem), folder in product(
                        stems.items(), {composed(name.parent.name), ""}
                    ):
                        self._entries[prefixed, folder, _key(stem)].append(entry)

    def find(self, picture: Path) -> Entry | None:
        for folder, prefixed in product((composed(picture.parent.name), ""), (False, True)):
            if entries := self._entries.get((prefixed, folder, _key(picture.name))):
                if len(entries) > 1:
                    first, second, *_ = (entry.origin for entry in entries)
                    raise UserError(f"The OCR of {picture} could be {first} or {second}. Keep one.")
                return entries[0]
        return None

    def added_to(self, read: Callable[[], Iterable[Example]]) -> Iterator[Example]:
        """A picture that no entry names has no text, but some picture has to be named."""
        owners: dict[str, Path] = {}
        picture = None
        for example in read():
            picture = next(iter(example.files), Path(example.id))
            entry = self.find(picture) if example.pictures or example.video else None
            if entry and owners.setdefault(entry.origin, picture) != picture:
                raise UserError(
                    f"{entry.origin} could be the OCR of {owners[entry.origin]} or of {picture}. "
                    "Give each picture its own OCR file, in a folder named like the picture's."
                )
            yield replace(example, scene_text=entry.words) if entry else example
        if picture and not owners:
            raise UserError(
                f"--ocr_from names none of the pictures, such as {picture.name}. "
                "Name each OCR file after its picture."
            )


def _key(name: str) -> str:
    """The stem. COCO's pictures are named by their id, with or without a prefix and zeros."""
    stem = Path(name).stem if Path(name).suffix.lower() in SUFFIXES else name
    coco = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})", stem)
    return str(int(coco[1])) if coco else composed(stem)


def _hull(
    text: str | None, corners: Sequence[float], size: tuple[float, float] | None = None
) -> Found:
    xs, ys = [float(x) for x in corners[::2]], [float(y) for y in corners[1::2]]
    return Found("" if text is None else str(text), (min(xs), min(ys), max(xs), max(ys)), size)


def _rectangle(text: str, sides: Iterable[Any], size: tuple[float, float] | None) -> Found:
    x, y, width, height = map(float, sides)
    return _hull(text, (x, y, x + width, y + height), size)


def _lines(path: Path) -> Entries:
    words = []
    for number, line in read_lines(path):
        if not (parts := QUADRILATERAL.fullmatch(line) or RECTANGLE.fullmatch(line)):
            raise UserError(f"{path}, row {number} is not x1,y1,x2,y2,x3,y3,x4,y4,text. Mend it.")
        *numbers, text = parts.groups()
        corners = list(map(float, numbers))
        if len(corners) == 8:
            # The release's box, corners 1 and 3, has no area when the text is turned far enough.
            upright = corners[0] < corners[4] and corners[1] < corners[5]
            corners = corners[:2] + corners[4:6] if upright else corners
        if text != UNREADABLE:
            words.append(_hull(text, corners))
    yield path.with_suffix(""), words


def _icdar_2003(path: Path) -> Entries:
    for image in ElementTree.parse(path).findall("image"):
        (resolution,) = image.findall("resolution")
        size = float(resolution.attrib["x"]), float(resolution.attrib["y"])
        words = []
        for each in image.iter("taggedRectangle"):
            sides = [each.attrib[name] for name in ("x", "y", "width", "height")]
            words.append(_rectangle(each.findtext("tag", ""), sides, size))
        yield Path(image.findtext("imageName", "").replace("\\", "/")), words


def _json(path: Path) -> Entries:
    content = read_json(path)
    name = path.with_suffix("")
    if "anns" in content:
        yield from _coco_text(content)
    elif "annotations" in content:  # one picture, from COCO-Text's website; 0 is legible
        legible = (each for each in content["annotations"] if not each["legibility"])
        yield name, [_hull(each["text"], each["mask"]) for each in legible]
    elif "data" in content:
        yield from _textcaps(content)
    else:
        yield name, _google_vision(content)


def _coco_text(content: dict[str, Any]) -> Entries:
    words = defaultdict(list)
    for each in content["anns"].values():
        if each["legibility"] == "legible":
            image = content["imgs"][str(each["image_id"])]
            size = image["width"], image["height"]
            words[each["image_id"]].append(
                _rectangle(each.get("utf8_string", ""), each["bbox"], size)
            )
    return ((Path(id), words[int(id)]) for id in content["imgs"])


def _textcaps(content: dict[str, Any]) -> Entries:
    for image in content["data"]:
        words = []
        for each in image["ocr_info"]:
            sides = [
                each["bounding_box"][n] for n in ("top_left_x", "top_left_y", "width", "height")
            ]
            words.append(_rectangle(each["word"], sides, (1, 1)))
        yield Path(image["image_id"]), words


def _google_vision(content: dict[str, Any]) -> list[Found]:
    """The service leaves out what is empty or zero. Its first item is the whole text."""
    (response,) = content.get("responses", [content])
    if "error" in response:
        raise ValueError(f"it holds the service's error {response['error']}")
    if response and not any("Annotation" in key for key in response):
        raise KeyError("textAnnotations")
    words = []
    for each in response.get("textAnnotations", [])[1:]:
        corners = [v.get(axis, 0) for v in each["boundingPoly"]["vertices"] for axis in "xy"]
        words.append(_hull(each["description"], corners))
    return words
