"""absl flags for one verb."""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.storage.paths import on_a_disk


def output_file(name: str) -> Path:
    """Makes its folder, so that a wrong path fails before the work and not after it."""
    path = on_a_disk(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


class Flags:
    """One verb's flags, kept apart from absl's global ones."""

    def __init__(self, usage: str | None) -> None:
        self.usage, self.values = (usage or "").strip(), flags.FlagValues()
        self.values.set_gnu_getopt()

    def text(self, name: str, default: str, help: str) -> None:
        flags.DEFINE_string(name, default, help, flag_values=self.values)

    def number(self, name: str, help: str) -> None:
        flags.DEFINE_integer(name, 0, help, lower_bound=0, flag_values=self.values)

    def switch(self, name: str, help: str) -> None:
        flags.DEFINE_bool(name, False, help, flag_values=self.values)

    def choice(self, name: str, choices: Sequence[str], help: str) -> None:
        flags.DEFINE_enum(name, choices[0], choices, help, flag_values=self.values)

    def data_dir(self) -> None:
        self.text(
            "data_dir", "", "Where datasets live; else $TFDS_DATA_DIR, ~/tensorflow_datasets."
        )

    def hosts(self) -> None:
        self.text("coordinator_address", "", "Many hosts: HOST:PORT of process 0.")
        self.number("num_processes", "Many hosts: how many. 1 runs alone, even under a launcher.")
        flags.DEFINE_integer(
            "process_id", None, "Many hosts: this one's number, from 0.", flag_values=self.values
        )

    def join_hosts(self) -> None:
        from vlmo_jax.distributed.hosts import join

        join(self.values.coordinator_address, self.values.num_processes, self.values.process_id)

    def answers(self) -> None:
        self.text("answers", "", "The answer list of a released VQA file: JSON, or one a line.")

    def parse(self, arguments: list[str], required: Sequence[str] = (), most: int = 0) -> list[str]:
        """Fills `values` and returns the positional arguments, of which there may be `most`."""
        if {"-h", "--help"}.intersection(arguments):
            print(self.usage, end="\n\n")
            for flag in (self.values[name] for name in self.values):
                default = f" Default: {flag.default}." if flag.default else ""
                print(f"  --{flag.name:21}{flag.help}{default}")
            raise SystemExit(0)
        try:
            positional = self.values(["vlmo", *arguments])[1:]
        except flags.UnrecognizedFlagError as error:
            raise unknown("flag", error.flagname, self.values) from error
        except flags.Error as error:
            raise UserError(str(error)) from error
        if positional[most:]:
            raise UserError(f"Unexpected argument {positional[most]!r}.\n{self.usage}")
        for name in required:
            if not self.values[name].value:
                raise UserError(f"--{name} is required.\n{self.usage}")
        return positional
