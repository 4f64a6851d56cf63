"""usage: vlmo search INDEX "some words" [--top=10] [--rerank=N] [--json]
       vlmo search INDEX --like=photo.jpg

Prints the best hits, best first: the score, the file, and for a video the time.
"""

import json
from pathlib import Path

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("like", "", "Search by this picture or video, and not by words.")
    flags.number("top", "How many hits to print; else 10.")
    flags.number("rerank", "Put this many hits in order again with the ITM head.")
    flags.switch("json", "Print a JSON list of hits, each with file, score, start and end.")
    flags.switch("exact", "Compare with every vector, even in a large index.")
    flags.text("checkpoint", "", "Where the index's model is, if it has moved.")
    positional, options = flags.parse(arguments, most=2), flags.values
    if len(positional) != (1 if options.like else 2):
        raise UserError(f"Name the index, and give either words or --like.\n{flags.usage}")
    if options.like and options.rerank:
        raise UserError("--rerank compares words with pictures. Leave it out with --like.")
    if options.like and not Path(options.like).expanduser().is_file():
        raise UserError(f"--like must name a picture or a video, and {options.like!r} is no file.")
    from vlmo_jax.search.index import open_index
    from vlmo_jax.search.wording import printable, span

    index = open_index(positional[0], options.checkpoint, options.exact)
    top = options.top if options["top"].present else 10
    if options.like:
        hits = index.search_like(Path(options.like).expanduser(), top)
    else:
        hits = index.search(positional[1], top, options.rerank)
    if options.json:
        print(json.dumps([hit._asdict() for hit in hits], indent=2))
        return
    for hit in hits:
        print(f"{hit.score:6.3f}  {printable(hit.file)}  {span(hit.start, hit.end)}".rstrip())
