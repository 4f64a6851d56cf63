"""A name that a user gives to a folder on this machine."""

from pathlib import Path
from typing import Any

from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import as_path


def local_or_hub(name: str, *patterns: str) -> Path:
    """The path `name` if it exists, else a download of the hub repository's matching files."""
    path = as_path(name)
    if name and path.exists():
        return path
    advice = "Give the path of an existing file or folder, or a Hugging Face id such as owner/name."
    if path.is_absolute() or len(path.parts) != 2 or name.startswith(".") or path.parent.is_dir():
        raise UserError(f"{name!r} does not exist. {advice}")
    try:
        return _download(name, patterns)
    except Exception as error:  # the client raises its own errors, its HTTP library's and OSError
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(
            f"{name!r} does not exist here, and the hub did not give it ({cause}). {advice}"
        ) from error


def _download(repository: str, patterns: tuple[str, ...]) -> Path:
    import huggingface_hub  # slow to import, and a local model does without it
    from huggingface_hub.utils import tqdm

    class SlowOnly(tqdm):
        """A model that is already here shows no progress bar."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2})

    options: dict[str, Any] = {"allow_patterns": list(patterns), "tqdm_class": SlowOnly}
    return Path(huggingface_hub.snapshot_download(repository, **options))
