"""usage: vlmo serve INDEX [--port=7860]

Serves a search page until Ctrl-C, to whoever has the token in the printed address. $VLMO_TOKEN
chooses the token. It needs the `web` extra.
"""

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("host", "127.0.0.1", "The address to listen on.")
    flags.number("port", "The port; else 7860. With 0, any free one.")
    flags.switch("exact", "Compare with every vector, even in a large index.")
    flags.text("checkpoint", "", "Where the index's model is, if it has moved.")
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    positional, options = flags.parse(arguments, most=1), flags.values
    if not positional:
        raise UserError(f"Name the index to serve.\n{flags.usage}")
    from vlmo_jax.search.index import open_index

    port = options.port if options["port"].present else 7860
    index = open_index(positional[0], options.checkpoint, options.exact, dtype=options.dtype)
    index.serve(options.host, port)
