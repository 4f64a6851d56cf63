"""usage: vlmo export CKPT --out=DIR [--format=transformers|onnx] [--int8] [--mix_with=START]

Writes the weights, the tokenizer and a model card: a folder that loads from disk or the hub.
"""

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError
from vlmo_jax.exporting import FORMATS


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("out", "", "A new or empty folder.")
    flags.choice("format", FORMATS, "Who loads it: this library, transformers or an ONNX runtime.")
    flags.switch("int8", "With --format=onnx: quantise the dense layers, for speed on a CPU.")
    flags.text("mix_with", "", "The model that CKPT was fine-tuned from, to average it with.")
    flags.text("mix", "", "CKPT's share of that average, from 0 to 1; else 0.5.")
    flags.answers()
    positional, options = flags.parse(arguments, required=["out"], most=1), flags.values
    if not positional:
        raise UserError(f"Name the checkpoint to export.\n{flags.usage}")
    try:
        mix = float(options.mix) if options.mix else None
    except ValueError:
        raise UserError(f"--mix takes a number from 0 to 1, and not {options.mix!r}.") from None

    import jax

    # A training run may hold the accelerator, and a TPU lends itself to one process only.
    jax.config.update("jax_platforms", "cpu")

    from vlmo_jax.exporting.export import export

    exported = export(
        positional[0],
        options.out,
        options.format,
        int8=options.int8,
        mix_with=options.mix_with,
        mix=mix,
        answers=options.answers,
    )
    print(exported)
