"""usage: vlmo caption CKPT FILE... [--beams=N]

Prints a line for each picture or video: its name, a tab and a caption. CKPT is a model that was
trained with loss.caption.
"""

from itertools import islice
from pathlib import Path

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.console import log
from vlmo_jax.errors import UserError
from vlmo_jax.parallel import read_ahead
from vlmo_jax.search.wording import printable


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.number("beams", "Search with so many beams, and not in the model's own way.")
    flags.number("batch_size", "Files at a time; else 32 a device.")
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    positional = flags.parse(arguments, most=len(arguments))
    options = flags.values
    if len(positional) < 2:
        raise UserError(f"Name a checkpoint, and then at least one file.\n{flags.usage}")
    checkpoint, *files = positional
    if not any(Path(file).is_file() for file in files):  # which need not wait for the model
        raise UserError(printable(_why_no_file(files[0])))

    from vlmo_jax.inference.captioner import check_captioning, write_captions
    from vlmo_jax.inference.fused import picture_row, visual_of
    from vlmo_jax.inference.model import open_runner
    from vlmo_jax.pipeline.batch import Batch

    run, _ = open_runner(checkpoint, batch_size=options.batch_size, dtype=options.dtype)
    beams, unread = options.beams, 0
    check_captioning(run, beams)

    def read(file: str) -> tuple[str, Batch | str]:
        """With its row, or why it has none."""
        try:
            if not Path(file).is_file():
                return file, _why_no_file(file)
            return file, picture_row(run, visual_of(run, file))
        except (UserError, OSError) as error:  # the other files still get their captions
            return file, str(error)

    read_files = read_ahead(read, files, ahead=2 * run.batch_size)
    while batch := list(islice(read_files, run.batch_size)):
        names, rows = [], []
        for file, row in batch:
            if isinstance(row, str):
                log.warning(printable(row))
                unread += 1
            else:
                names.append(file)
                rows.append(row)
        captions = write_captions(run, rows.__getitem__, [len(x.frames) > 1 for x in rows], beams)
        for name, caption in zip(names, captions, strict=True):
            print(printable(name), printable(caption), sep="\t", flush=True)
    if unread:
        raise UserError(f"{unread} of the {len(files)} files could not be read.")


def _why_no_file(name: str) -> str:
    if Path(name).is_dir():
        return f"{name} is a folder. Name its files, as in {Path(name, '*.jpg')}."
    return f"There is no file {name}."
