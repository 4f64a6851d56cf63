"""usage: vlmo answer CKPT FILE QUESTION...

Prints the answer to each question about a picture or a video, a line each. Put each question in
quotes. CKPT is a model that was trained with loss.vqa.
"""

from pathlib import Path

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError
from vlmo_jax.search.wording import printable


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    positional = flags.parse(arguments, most=len(arguments))
    if len(positional) < 3:
        raise UserError(f"Name a checkpoint, a file and a question.\n{flags.usage}")
    checkpoint, file, *questions = positional
    if not Path(file).is_file():  # which need not wait for the model
        raise UserError(printable(f"There is no file {file}."))
    if len(questions) > 1 and not any(" " in question for question in questions):
        questions = [" ".join(questions)]  # one question, typed without quotes

    from vlmo_jax.inference.model import load

    for answer in load(checkpoint, dtype=flags.values.dtype).answer(file, questions):
        print(printable(answer))
