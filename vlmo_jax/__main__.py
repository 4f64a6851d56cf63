"""`python -m vlmo_jax` is the `vlmo` command, for where that is not on PATH."""

import sys

from vlmo_jax.commands import main

if __name__ == "__main__":
    sys.exit(main())
