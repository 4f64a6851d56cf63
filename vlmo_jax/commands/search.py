"""usage: vlmo search INDEX "some words" [--top=10] [--rerank=N] [--json]
       vlmo search INDEX "some words" [--in=FOLDER] [--after=DATE] [--before=DATE] [--kind=KIND]
       vlmo search INDEX --like=photo.jpg

Prints the best hits, best first: the score, the file, any time or page, and in brackets the
words that were read in it and how many other files it stands for. Words in double quotes are
matched as written.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError
from vlmo_jax.search.wording import part, printable, span

if TYPE_CHECKING:
    from vlmo_jax.search.querying.hit import Hit


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("like", "", "Search by this picture or video, and not by words.")
    flags.number("top", "How many hits to print; else 10.")
    flags.text("in", "", "Only hits in this folder, within the indexed one.")
    flags.text("after", "", "Only hits taken on this day or later: 2024-05-17, 2024-05 or 2024.")
    flags.text("before", "", "Only hits taken earlier than this day.")
    flags.text("kind", "", "Only hits of this kind: photo, video or page.")
    flags.number("rerank", "Put this many hits in order again with the ITM head.")
    flags.switch("json", "Print a JSON list of hits, each with file, score, start and end.")
    flags.switch("exact", "Compare with every vector, even in a large index.")
    flags.text("checkpoint", "", "Where the index's model is, if it has moved.")
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    positional, options = flags.parse(arguments, most=2), flags.values
    if len(positional) != (1 if options.like else 2):
        raise UserError(f"Name the index, and give either words or --like.\n{flags.usage}")
    if options.like and options.rerank:
        raise UserError("--rerank compares words with pictures. Leave it out with --like.")
    if options.like and not Path(options.like).expanduser().is_file():
        raise UserError(f"--like must name a picture or a video, and {options.like!r} is no file.")
    from vlmo_jax.search.index import open_index

    index = open_index(positional[0], options.checkpoint, options.exact, dtype=options.dtype)
    top = options.top if options["top"].present else 10
    only = {name: getattr(options, name) for name in ("after", "before", "kind")}
    only["folder"] = getattr(options, "in")
    if options.like:
        hits = index.search_like(Path(options.like).expanduser(), top, **only)
    else:
        hits = index.search(positional[1], top, options.rerank, **only)
    if options.json:
        print(json.dumps([_as_json(hit) for hit in hits], indent=2))
        return
    if not hits and any(only.values()):
        print("No hits pass the filters.", file=sys.stderr)
    for hit in hits:
        print(_as_line(hit))


def _as_json(hit: "Hit") -> dict[str, Any]:
    """What few hits have is left out of the others."""
    rare = "words", "copies", "page", "tile"
    return {key: value for key, value in asdict(hit).items() if value or key not in rare}


def _as_line(hit: "Hit") -> str:
    parts = [f"{hit.score:6.3f}", hit.file, span(hit.start, hit.end), part(hit.page, hit.tile)]
    if hit.words:
        parts.append(f"[reads: {', '.join(hit.words)}]")
    if hit.copies:
        parts.append(f"[+{len(hit.copies)} of the same moment]")
    return printable("  ".join(filter(None, parts)))
