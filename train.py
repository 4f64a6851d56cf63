"""The same as `vlmo train`."""

import sys

from vlmo_jax.commands import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
