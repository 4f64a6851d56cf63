"""usage: vlmo index FOLDER --out=INDEX [--checkpoint=CKPT] [--ocr] [--exclude=GLOB]...

Embeds the pictures, videos and PDFs under FOLDER. The same command later embeds only what is new
or changed, and forgets what is gone.
"""

import sys

from absl.flags import DEFINE_multi_string

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("out", "", "The index: a new folder, or one to bring up to date.")
    flags.text("checkpoint", "", "The model; else the index's own, or SigLIP for a new index.")
    flags.number("segment_seconds", "Cut videos into segments of about this length; else 10.")
    flags.switch("ocr", "Also store the words in each picture, and match queries with them.")
    leave_out = "Leave out files and folders that match, such as '*.png'. It can be repeated."
    DEFINE_multi_string("exclude", None, leave_out, flag_values=flags.values)
    flags.text("query_bank", "", "Correct hubs by this dataset's training captions.")
    flags.data_dir()
    flags.switch("force", "Take FOLDER as it is, though it does not look like the indexed one.")
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    folders, options = flags.parse(arguments, required=["out"], most=1), flags.values
    if not folders or not folders[0]:
        raise UserError(f"Name the folder to index.\n{flags.usage}")
    from vlmo_jax.search.indexing.build import build_index
    from vlmo_jax.search.store.nearest import APPROXIMATE_FROM
    from vlmo_jax.search.wording import printable

    done = build_index(
        folders[0],
        options.out,
        options.checkpoint,
        options.segment_seconds,
        ocr=options.ocr,
        exclude=options.exclude,
        query_bank=options.query_bank if options["query_bank"].present else None,
        data_dir=options.data_dir,
        force=options.force,
        dtype=options.dtype,
    )
    for name, cause in done.unreadable.items():
        print(printable(f"Skipped {name}: {cause}"), file=sys.stderr)
    for name, reason in done.kept.items():
        print(printable(f"Kept {name}: {reason}"), file=sys.stderr)
    if done.excluded or any(options.exclude or ()):
        print(f"Files and folders that --exclude matched: {done.excluded:,}.")
    if done.ocr_read:
        print(f"Pictures and segments whose words were read: {done.ocr_read:,}.")
    print(
        f"Files: {done.embedded:,} embedded, {done.unchanged:,} unchanged, {done.forgotten:,} "
        f"forgotten, {len(done.unreadable):,} unreadable. Vectors in {printable(options.out)}: "
        f"{done.vectors:,}, searched {'approximately' if done.approximate else 'exactly'}."
    )
    if done.vectors >= APPROXIMATE_FROM and not done.approximate:
        print(
            "To search faster, pip install -e '.[search]' in the project's folder, and run again."
        )
    if not done.vectors:
        raise UserError("No file could be read, so there is nothing to search. See the list above.")
