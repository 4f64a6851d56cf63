"""Where a model's weights come from, for its model card.

A card is made to be published. So a file or a folder is known here by its own name, and never by
its path.
"""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import cattrs

FORMAT_VERSION = 1
IN_THE_HUBS_CACHE = re.compile(r"/models--([\w.-]+?)--([\w.-]+)/snapshots/")

Scores = dict[str, dict[str, float]]  # by what was scored, and then by the score's name


@dataclass(frozen=True)
class Provenance:
    """A model's start, what was done to it since, and how it scores now."""

    base_models: tuple[str, ...] = ()  # a hub id has a slash, and the name of a file has none
    history: tuple[str, ...] = ()  # a sentence for each run or other change, in Markdown
    scores: Scores = field(default_factory=dict)

    def after(self, change: str) -> "Provenance":
        """The scores go, since they were those of other weights."""
        return Provenance(self.base_models, (*self.history, change))

    def with_scores(self, scores: Scores) -> "Provenance":
        return replace(self, scores=self.scores | scores)

    def joined(self, other: "Provenance") -> "Provenance":
        """Of a model that takes a tower from each."""
        base_models = tuple(dict.fromkeys(self.base_models + other.base_models))
        return Provenance(base_models, self.history + other.history)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})


def read_provenance(text: str) -> Provenance | None:
    """None if it is damaged or of a later format. A model opens without it."""
    with suppress(ValueError, TypeError, LookupError, cattrs.BaseValidationError):
        if (stored := json.loads(text))["format_version"] == FORMAT_VERSION:
            return cattrs.structure(stored, Provenance)
    return None


def imported_from(path: Path) -> Provenance:
    """Of a model that says nothing of its own past."""
    return Provenance((public_name(str(path.absolute())),))


def public_name(path: str) -> str:
    """The id of a model in the hub's cache, and for anything else the last part of its path."""
    if cached := IN_THE_HUBS_CACHE.search(f"{path}/"):
        return "/".join(cached.groups())
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def as_code(name: str) -> str:
    """A user's name for something, which stays text in Markdown, even in a table."""
    return f"`{re.sub(r'[`|]', ' ', ' '.join(name.split()))}`".encode(errors="replace").decode()
