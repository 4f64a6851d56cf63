"""Reads and decodes all the pictures of one example, to find the broken ones."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vlmo_jax.data.example import Example, Stored
from vlmo_jax.data.writing.leaks import Sight, sight_of, sights_of
from vlmo_jax.data.writing.load import load, load_picture
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.record import Record

MAX_QUERY_BYTES = 2**30  # of one record's query pictures; protobuf's limit is twice that


class Checked(NamedTuple):
    """What came of an example."""

    record: Record | None
    sights: list[Sight]  # what the record shows
    problems: list[str]  # why there is no record, or why it lacks some query pictures


def checked(example: Example, max_side: int, max_frames: int) -> Checked:
    record = load(example, max_side, max_frames)
    if isinstance(record, str):
        return Checked(None, [], [record])
    try:
        sights = sights_of(example, record)
    except UserError as error:
        files = " or ".join(map(str, example.files))
        return Checked(None, [], [f"{files}: {error}" if files else str(error)])

    queries, problems, room = [], [], MAX_QUERY_BYTES
    for picture in example.query_pictures:
        try:
            content, sight = _query(picture, max_side)
        except UserError as error:
            problems.append(f"A query picture is broken. {error}")
            continue
        if (room := room - len(content)) < 0:
            limit = f"the limit of {MAX_QUERY_BYTES >> 30} GiB"
            return Checked(None, [], [f"Its query pictures are over {limit}. Lower --max_side."])
        queries.append(content)
        sights.append(sight)
    return Checked(replace(record, query_pictures=tuple(queries)), sights, problems)


def _query(picture: Stored, max_side: int) -> tuple[bytes, Sight]:
    content, _ = load_picture(picture, max_side)
    try:
        return content, sight_of(content)
    except UserError as error:
        raise UserError(f"{picture}: {error}" if isinstance(picture, Path) else error) from error
