"""The builder's work as an Apache Beam pipeline, for more files than one machine can decode."""

import json
import math
import shlex
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path

from vlmo_jax.data.example import Example
from vlmo_jax.data.writing.writer import Shard, Written
from vlmo_jax.errors import UserError

SMALLEST_PART, MOST_PARTS = 1000, 512  # each part makes a file per split, and readers open them all


def write_on_beam(
    write: Callable[[Iterable[Example]], Written],
    read: Callable[[], Iterable[Example]],
    total: int,
    scratch: Path,
    options: str,
) -> Written:
    """Each task writes a run of examples, so that records keep the source's order."""
    try:
        import apache_beam as beam
    except ImportError as error:
        raise UserError("--beam needs Apache Beam. In a clone: pip install -e '.[beam]'") from error
    size = max(SMALLEST_PART, math.ceil(total / MOST_PARTS))

    def numbered(_: None) -> Iterator[tuple[int, tuple[int, Example]]]:
        return ((number // size, (number, each)) for number, each in enumerate(read()))

    def write_part(number: int, examples: Iterable[tuple[int, Example]]) -> str:
        try:
            done = write(each for _, each in sorted(examples, key=itemgetter(0)))
        except UserError as error:  # a runner would try it again, and bury the message
            return json.dumps({"number": number, "error": str(error)})
        return json.dumps({"number": number, **asdict(done)}, default=list)

    with beam.Pipeline(argv=shlex.split(options)) as pipeline:
        (
            pipeline
            | beam.Create([None])
            | beam.FlatMap(numbered)
            | beam.GroupByKey()
            | beam.MapTuple(write_part)
            | beam.io.WriteToText(str(scratch / "parts"))  # once, however often a task ran
        )
    lines = (line for file in scratch.glob("parts-*") for line in file.read_text().splitlines())
    parts = sorted(map(json.loads, lines), key=itemgetter("number"))
    if errors := [part["error"] for part in parts if "error" in part]:
        raise UserError(errors[0])
    done = Written()
    for part in parts:
        done.shards += [Shard(**s | {"counts": array("i", s["counts"])}) for s in part["shards"]]
        done.skipped += part["skipped"]
        done.signatures.extend(part["signatures"])
        for name, values in part["sights"].items():
            getattr(done.sights, name).extend(values)
    return done
