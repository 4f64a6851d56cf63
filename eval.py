"""The same as `vlmo eval`."""

import sys

from vlmo_jax.commands import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
