"""usage: vlmo train --config=NAME[:preset] --workdir=DIR [--config.KEY=VALUE]

NAME is a config that ships with the package, or the path of a config file.
Running the same command again resumes.
"""

from ml_collections import ConfigDict

from vlmo_jax.commands.configs import parse_with_config
from vlmo_jax.commands.parsing import Flags


def main(arguments: list[str]) -> None:
    config, flags = parse(arguments)
    flags.join_hosts()
    from vlmo_jax.training.loop import train  # after --help, which needs no JAX

    train(config, flags.values.workdir, profile=flags.values.profile)


def parse(arguments: list[str]) -> tuple[ConfigDict, Flags]:
    flags = Flags(__doc__)
    flags.text("config", "", "The experiment.")
    flags.text("workdir", "", "The folder for checkpoints and logs, on a disk or at gs://.")
    flags.text("profile", "", "Trace these steps for TensorBoard, as in 10:15.")
    flags.data_dir()
    flags.hosts()
    config = parse_with_config(flags, arguments, required=["workdir"])
    config.data_dir = flags.values.data_dir or config.data_dir
    return config, flags
