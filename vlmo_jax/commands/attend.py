"""usage: vlmo attend FILE --checkpoint=CKPT --words=dog,ball --picture=maps.png

Draws how well each word matches each patch of a picture or a video, brightest where it is best.
"""

from pathlib import Path

from vlmo_jax.commands.outputs import PICTURE, check_outputs
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError

MAX_TILES = 400


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("checkpoint", "", "The model.")
    flags.text("words", "", "Words or phrases, with commas between them.")
    flags.text("picture", "", "The PNG file to draw to.")
    flags.number("frames", "Frames to take of a video; else the model's number, or 4.")
    flags.number("layers", "Read the patches after this many layers; else all. OA-Trans shows 1.")
    files = flags.parse(arguments, required=["checkpoint", "words", "picture"], most=1)
    options = flags.values
    if not files or not Path(files[0]).is_file():
        raise UserError(f"Name an existing picture or video.\n{flags.usage}")
    words = [word.strip() for word in options.words.split(",") if word.strip()]
    if len(words) * (options.frames or 4) > MAX_TILES:
        raise UserError(f"Words times frames must be at most {MAX_TILES}. Ask for fewer.")
    picture = check_outputs(options, picture=PICTURE)["picture"]
    if picture.exists() and picture.samefile(files[0]):
        raise UserError(f"--picture would overwrite {files[0]}. Name another file.")

    from vlmo_jax.evaluation.figure import draw_maps
    from vlmo_jax.inference.maps import word_maps
    from vlmo_jax.inference.model import open_runner

    run, _ = open_runner(options.checkpoint)
    draw_maps(word_maps(run, files[0], words, options.frames, options.layers), words, picture)
    print(f"Drew {picture}")
