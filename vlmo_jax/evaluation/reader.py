"""Reads a split so that each host fetches only its own records, and fetches them once."""

from functools import lru_cache

from vlmo_jax.distributed import hosts
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.record import Question, Record

RECENT = 64  # records kept, since the rows of one record follow each other


class SplitReader:
    """A record's texts are stored with its pictures, so a pass over the texts would read it all.

    So it notes the texts of each record that a host reads for its pictures, and the hosts then
    pool their notes. Threads may share it.
    """

    def __init__(self, split: Split) -> None:
        self._split = split
        self._notes: dict[int, tuple] = {}
        self.read = lru_cache(RECENT)(self._read)

    def _read(self, number: int) -> Record:
        each = self._split[number]
        self._notes[number] = each.id, each.captions, each.questions, each.label, each.columns
        return each

    def all_texts(self) -> list[Record]:
        """Every record in order, without its pictures. All hosts must call it."""
        self._pool()
        numbers = range(len(self._split))
        if unread := [number for number in numbers if number not in self._notes]:
            for _ in read_ahead(self.read, hosts.share_of_host(unread)):
                pass
            self._pool()
        return [_record(*self._notes[number]) for number in numbers]

    def _pool(self) -> None:
        for of_one_host in hosts.gather(list(self._notes.items())):
            self._notes.update(of_one_host)


def _record(id: str, captions: list, questions: list, label: int, columns: dict) -> Record:
    """From a note, whose tuples have become lists if it came from another host."""
    asked = tuple(Question(*each) for each in questions)
    return Record(id, captions=tuple(captions), questions=asked, label=label, columns=columns)
