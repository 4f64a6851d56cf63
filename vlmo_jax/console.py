"""The library's logger. `logging.getLogger("vlmo_jax").setLevel("ERROR")` silences it."""

import logging
import sys

from tqdm.auto import tqdm


class Console(logging.Handler):
    """Prints above any progress bar: news to standard output, and warnings to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        prefix, stream = ("warning: ", sys.stderr) if is_warning else ("", sys.stdout)
        with tqdm.external_write_mode(stream):
            print(prefix + self.format(record), file=stream, flush=True)


log = logging.getLogger("vlmo_jax")
log.addHandler(Console())
log.propagate = False  # absl puts a handler on the root, which would print each line again
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)
