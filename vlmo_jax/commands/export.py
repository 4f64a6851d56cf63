"""usage: vlmo export CKPT --out=DIR

Writes safetensors, config, tokenizer and a model card: a folder that loads from disk or the hub.
"""

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import on_a_disk


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("out", "", "A new or empty folder.")
    flags.answers()
    positional = flags.parse(arguments, required=["out"], most=1)
    if not positional:
        raise UserError(f"Name the checkpoint to export.\n{flags.usage}")
    out = on_a_disk(flags.values.out).absolute()
    from vlmo_jax.checkpoints.bundle import describe_step
    from vlmo_jax.checkpoints.exports import check_free, write_export
    from vlmo_jax.inference.sources import read_checkpoint
    from vlmo_jax.pretrained.report import Report

    check_free(out)  # before gigabytes are read
    bundle = read_checkpoint(positional[0], flags.values.answers)
    write_export(bundle, out)
    print(f"Exported to {flags.values.out}")
    if bundle.step is not None:
        print(f"It holds {describe_step(bundle.step)}.")
    print(Report(tuple(bundle.weights), dropped=bundle.unused))
