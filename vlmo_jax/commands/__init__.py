"""The `vlmo` command: one module per verb, imported only when it is asked for."""

import atexit
import gc
import importlib
import logging
import sys

from vlmo_jax.commands.interrupts import stoppable
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.installation import check_platform, versions, warn_about_mixed_cuda

VERBS = {
    "prepare": "turn raw files into a dataset",
    "annotate": "add OCR or objects to a dataset",
    "mine": "add hard negative captions to a dataset",
    "train": "train a model, or resume",
    "plan": "compile a config for GPUs or a TPU pod, and see whether it fits",
    "eval": "score a checkpoint",
    "embed": "write the vectors of a folder, a table or a dataset to Parquet",
    "caption": "write a caption for each picture",
    "answer": "answer a question about a picture",
    "attend": "draw where a model finds words in a picture or a video",
    "export": "write a checkpoint as a self-contained folder",
    "index": "embed a folder of pictures and videos",
    "search": "find pictures and videos in an index",
    "serve": "search an index from a web page",
}
USAGE = "usage: vlmo VERB [--help]\n       vlmo --version\n\n" + "\n".join(
    f"  {verb:10}{summary}" for verb, summary in VERBS.items()
)


def main(argv: list[str] | None = None) -> int:
    verb, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help"):
        print(USAGE)
        return 0
    if verb == "--version":
        print(versions())
        return 0
    _collect_garbage_less()
    logging.getLogger("absl").setLevel(logging.FATAL)  # TFDS and Orbax narrate their insides
    sys.unraisablehook = _unless_abandoned
    try:
        check_platform()
        if verb not in VERBS:
            raise unknown("command", verb, VERBS)
        with stoppable():
            warn_about_mixed_cuda()
            importlib.import_module(f"{__name__}.{verb}").main(arguments)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("error: Out of memory. Use smaller pictures or a smaller batch.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def _collect_garbage_less() -> None:
    """Importing JAX makes a great many lasting objects, which Python would walk again and again."""
    gc.set_threshold(100_000)  # new objects between collections; the default is 700
    atexit.register(gc.freeze)  # so that the collections at exit have nothing to walk


def _unless_abandoned(event: "sys.UnraisableHookArgs") -> None:
    """When Orbax gives up on a checkpoint, each array still in flight would print a traceback."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)
