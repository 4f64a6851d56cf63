"""A name that a user gives, to a folder on this machine: a path, or a Hugging Face id.

`huggingface_hub` is slow to import and a local model does without it, so it is imported late.
"""

import re
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import as_path

if TYPE_CHECKING:
    from huggingface_hub import ModelInfo

HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
COMMIT = re.compile("[0-9a-f]{40}")
PATIENCE = 3  # seconds for the hub to say whether it has a newer commit than the cache
ADVICE = "Give the path of an existing file or folder, or a Hugging Face id such as owner/name."


def local_or_hub(name: str, *patterns: str) -> Path:
    """The path `name` if it exists, else a download of the hub repository's matching files."""
    return Source(name).fetch(*patterns)


def pinned(name: str) -> str:
    """A hub id as `owner/name@commit`, which names the same files for ever. A path stays."""
    hub_id = _hub_id(name)
    if not hub_id or COMMIT.fullmatch(hub_id["revision"] or ""):
        return name
    commit = local_or_hub(name, "*config.json").name  # the cache names a snapshot by its commit
    return f"{hub_id['repository']}@{commit}"


def cached_id(name: str) -> str:
    """`owner/name`, if that is a model in this machine's cache of the hub. It asks no server."""
    if not (hub_id := _hub_id(name)):
        return ""
    from huggingface_hub import constants

    folder = "--".join(["models", *hub_id["repository"].split("/")])
    return (
        hub_id["repository"] if Path(constants.HF_HUB_CACHE, folder, "snapshots").exists() else ""
    )


def _hub_id(name: str) -> re.Match[str] | None:
    """A path that exists goes before the hub."""
    hub_id = HUB_ID.fullmatch(name)
    return hub_id if hub_id and not Path(name).exists() else None


class Source:
    """A path or a hub repository, whose files can be fetched in several steps."""

    def __init__(self, name: str) -> None:
        self.name = name
        hub_id = _hub_id(name)
        if not hub_id and not (name and as_path(name).exists()):
            raise UserError(f"{name!r} does not exist. {ADVICE}")
        self._repository = hub_id and _Repository(hub_id["repository"], hub_id["revision"])

    def fetch(self, *patterns: str) -> Path:
        """Its place on this machine, which then holds all of its files that match."""
        if not self._repository:
            return as_path(self.name)
        try:
            return self._repository.fetch(list(patterns))
        except Exception as error:  # the client raises its own errors, its HTTP library's, OSError
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> UserError:
        from huggingface_hub import errors

        if isinstance(error, errors.GatedRepoError):
            return UserError(
                f"{self.name} is a gated model. Accept its terms on its Hugging Face page, and log "
                "in with `hf auth login`, or set HF_TOKEN."
            )
        if isinstance(error, errors.RepositoryNotFoundError):
            return UserError(
                f"{self.name!r} does not exist here or on the hub. {ADVICE} For a private model, "
                "log in with `hf auth login`, or set HF_TOKEN."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return UserError(f"{self.name!r} names a branch, tag or commit that the model lacks.")
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        return UserError(
            f"{self.name!r} does not exist here, and the hub did not give it ({cause}). {ADVICE}"
        )


class _Repository:
    """One revision of a model on the hub. The cache stands in when the hub does not answer."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self.revision = name, revision

    def fetch(self, patterns: list[str]) -> Path:
        cached = self._cached(patterns)
        # A commit never changes. Where the cache lists its files, `cached` has all that match.
        if cached and (cached.parent.with_name("trees") / f"{self.revision}.json").exists():
            return cached
        listing = self._listing
        if isinstance(listing, Exception):
            if not cached:
                raise listing
            return cached
        files = [each.rfilename for each in listing.siblings or ()]
        wanted = [file for file in files if any(fnmatch(file, each) for each in patterns)]
        if cached and cached.name == listing.sha and all((cached / f).exists() for f in wanted):
            return cached
        return self._snapshot(patterns, tqdm_class=_late_progress_bar())

    @cached_property
    def _listing(self) -> "ModelInfo | Exception":
        """Its commit and files. Unlike `snapshot_download`, this call takes a timeout."""
        from huggingface_hub import HfApi, constants

        timeout = PATIENCE if self._cached([]) else constants.HF_HUB_ETAG_TIMEOUT
        try:
            return HfApi().model_info(self.name, revision=self.revision, timeout=timeout)
        except Exception as error:
            return error

    def _cached(self, patterns: list[str]) -> Path | None:
        try:
            return self._snapshot(patterns, local_files_only=True)
        except FileNotFoundError:
            return None

    def _snapshot(self, patterns: list[str], **options: Any) -> Path:
        from huggingface_hub import snapshot_download

        options |= {"revision": self.revision, "allow_patterns": patterns}
        return Path(snapshot_download(self.name, **options))


def _late_progress_bar() -> type:
    from huggingface_hub.utils import tqdm

    class LateProgressBar(tqdm):
        """A download of a few small files shows no bar."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2})

    return LateProgressBar
