"""Reads a split so that each host fetches only its own records, and fetches them once."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from vlmo_jax.distributed import hosts
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.record import Question, Record

CLASS_COLUMN = "class"
RECENT = 64  # records kept, since the rows of one record follow each other


class Texts(NamedTuple):
    """What scoring needs of a record, without its pictures."""

    id: str
    captions: Sequence[str]
    questions: Sequence[Question]
    label: int
    classes: Sequence[str]  # the values of its `class` column


class SplitReader:
    """A record's texts are stored with its pictures, so a pass over the texts would read it all.

    So it notes the texts of each record that a host reads for its pictures, and the hosts then
    pool their notes. Threads may share it.
    """

    def __init__(self, split: Split) -> None:
        self._split = split
        self._texts: dict[int, Texts] = {}
        self.read = lru_cache(RECENT)(self._read)

    def _read(self, number: int) -> Record:
        record = self._split[number]
        classes = record.columns.get(CLASS_COLUMN, ())
        self._texts[number] = Texts(
            record.id, record.captions, record.questions, record.label, classes
        )
        return record

    def texts_of(self, number: int) -> Texts:
        self.read(number)
        return self._texts[number]

    def all_texts(self) -> list[Texts]:
        """Of every record, in order. All hosts must call it, and they share what none has read."""
        self._pool()
        unread = [number for number in range(len(self._split)) if number not in self._texts]
        if unread:
            for _ in read_ahead(self.read, hosts.share_of_host(unread)):
                pass
            self._pool()
        return [self._texts[number] for number in range(len(self._split))]

    def _pool(self) -> None:
        for notes in hosts.gather(list(self._texts.items())):
            for number, (id, captions, questions, label, classes) in notes:
                questions = [Question(*each) for each in questions]
                self._texts[number] = Texts(id, captions, questions, label, classes)
