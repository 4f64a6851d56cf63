"""OCR that people already have, looked up by the name of a picture's file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from vlmo_jax.errors import UserError

from .example import Example, Found, Source, read_json, read_lines, reading

NUMBER = r"(-?\d+(?:\.\d+)?)"
QUADRILATERAL = re.compile(rf"{NUMBER}\s*,\s*" * 8 + "(.*)")  # the ViSTA release, ICDAR 2015
RECTANGLE = re.compile(rf"{NUMBER}[,\s]+" * 4 + '"(.*)"')  # ICDAR 2013
UNREADABLE = "###"

Entries = Iterator[tuple[str, list[Found]]]  # a picture's name, and its words


def with_ocr(
    read: Callable[[], Iterable[Example]], index: dict[str, list[Found]]
) -> Iterator[Example]:
    """A picture that `index` does not name has no text, but some picture has to be named."""
    matched, first = False, ""
    for example in read():
        picture = next(iter(example.pictures), None)
        stem = picture.stem if isinstance(picture, Path) else Path(example.id).name
        words = index.get(_key(stem))
        matched, first = matched or words is not None, first or stem
        yield example if words is None else replace(example, scene_text=words)
    if first and not matched:
        raise UserError(
            f"--ocr_from names none of the pictures: it has {next(iter(index), None)!r}, and the "
            f"first picture is {first!r}. Name each OCR file after its picture."
        )


def read_index(path: Path) -> dict[str, list[Found]]:
    exact: dict[str, list[Found]] = {}
    unprefixed: dict[str, list[Found]] = {}
    readers = {".txt": _lines, ".json": _json, ".xml": _icdar_2003}
    for file in Source(path).files("*.[tT][xX][tT]", "*.[jJ][sS][oO][nN]", "*.[xX][mM][lL]"):
        if file.suffix.lower() not in readers:
            raise UserError(f"--ocr_from takes .txt, .json or .xml files, not {file}.")
        with reading(file, "an OCR file of a known format"):
            for name, words in readers[file.suffix.lower()](file):
                if _key(name) in exact:
                    raise UserError(f"{file} names {name!r} a second time. Keep one, or rename it.")
                exact[_key(name)] = words = [word for word in words if word.text.strip()]
                if file.suffix.lower() == ".txt":  # PREFIX_STEM.txt; a stem may hold _ too
                    unprefixed[_key(name.partition("_")[2])] = words
    return exact | unprefixed | exact


def _key(stem: str) -> str:
    """COCO's pictures are named by their id, with or without a prefix and zeros."""
    coco = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})", stem)
    return str(int(coco[1])) if coco else stem


def _hull(text: str, corners: Sequence[float], size: tuple[float, float] | None = None) -> Found:
    xs, ys = [float(x) for x in corners[::2]], [float(y) for y in corners[1::2]]
    return Found(str(text), (min(xs), min(ys), max(xs), max(ys)), size)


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
    yield path.stem, words


def _icdar_2003(path: Path) -> Entries:
    try:
        images = ElementTree.parse(path).findall("image")
    except ElementTree.ParseError as error:
        raise ValueError(error) from error
    for image in images:
        (resolution,) = image.findall("resolution")
        size = float(resolution.attrib["x"]), float(resolution.attrib["y"])
        words = []
        for each in image.iter("taggedRectangle"):
            sides = [each.attrib[name] for name in ("x", "y", "width", "height")]
            words.append(_rectangle(each.findtext("tag", ""), sides, size))
        yield Path(image.findtext("imageName", "")).stem, words


def _json(path: Path) -> Entries:
    content = read_json(path)
    name = re.sub(r"\.(jpe?g|png|webp)$", "", path.stem, flags=re.IGNORECASE)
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
    return ((str(id), words[int(id)]) for id in content["imgs"])


def _textcaps(content: dict[str, Any]) -> Entries:
    for image in content["data"]:
        words = []
        for each in image["ocr_info"]:
            sides = [
                each["bounding_box"][n] for n in ("top_left_x", "top_left_y", "width", "height")
            ]
            words.append(_rectangle(each["word"], sides, (1, 1)))
        yield image["image_id"], words


def _google_vision(content: dict[str, Any]) -> list[Found]:
    """The service leaves out what is empty or zero. Its first item is the whole text."""
    (response,) = content.get("responses", [content])
    if "error" in response:
        raise ValueError(f"it holds the service's error {response['error']}")
    words = []
    for each in response["textAnnotations"][1:] if response else ():
        corners = [v.get(axis, 0) for v in each["boundingPoly"]["vertices"] for axis in "xy"]
        words.append(_hull(each["description"], corners))
    return words
