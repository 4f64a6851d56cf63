"""The one exception that a user is expected to meet."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """A mistake in a flag, a config or a file. The message names the cause and the fix."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`."""
    known = sorted(choices)
    close = difflib.get_close_matches(name, known, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return UserError(f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(known)}.")


@contextmanager
def explained(message: Callable[[Exception], str]) -> Iterator[None]:
    """Makes a UserError of whatever goes wrong in a block whose libraries raise many kinds."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise UserError(message(error)) from error
