"""usage: vlmo export CKPT --out=DIR [--format=transformers|onnx] [--mix_with=START --mix=0.5]

Writes the weights, the tokenizer and a model card: a folder that loads from disk or the hub.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import on_a_disk

if TYPE_CHECKING:
    from vlmo_jax.checkpoints.bundle import Bundle

FORMATS = ("vlmo", "transformers", "onnx")
DEFAULT_SHARE = 0.5


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("out", "", "A new or empty folder.")
    flags.choice("format", FORMATS, "Who loads it: this library, transformers or an ONNX runtime.")
    flags.text("mix_with", "", "The model that CKPT was fine-tuned from, to average it with.")
    flags.text("mix", "", f"CKPT's share of that average, from 0 to 1; else {DEFAULT_SHARE}.")
    flags.answers()
    positional = flags.parse(arguments, required=["out"], most=1)
    if not positional:
        raise UserError(f"Name the checkpoint to export.\n{flags.usage}")
    options = flags.values
    share = _share(options.mix, options.mix_with)
    out = on_a_disk(options.out).absolute()
    from vlmo_jax.checkpoints.bundle import describe_step
    from vlmo_jax.checkpoints.exports import CARD, check_free, check_whole, new_folder
    from vlmo_jax.exporting.mixing import describe_mix, mix
    from vlmo_jax.inference.sources import read_checkpoint
    from vlmo_jax.pretrained.report import Report

    check_free(out)  # before gigabytes are read
    write = _writer(options.format)
    bundle, mixing = read_checkpoint(positional[0], options.answers), ""
    if options.mix_with:
        bundle, unmixed = mix(bundle, read_checkpoint(options.mix_with, options.answers), share)
        mixing = describe_mix(share, unmixed)
    check_whole(bundle)
    with new_folder(out) as folder:
        left_out = write(bundle, folder) or ()
        if mixing:
            with (folder / CARD).open("a", encoding="utf-8") as card:
                card.write(f"\n{mixing}\n")

    print(f"Exported to {options.out}")
    if bundle.step is not None:
        print(f"It holds {describe_step(bundle.step)}.")
    if mixing:
        print(mixing)
    if options.format == "onnx":
        print("Its graphs give the model's vectors in onnxruntime. They hold no other heads.")
    else:
        written = tuple(path for path in bundle.weights if path not in left_out)
        print(Report(written, dropped=bundle.unused + left_out))


def _share(text: str, start: str) -> float:
    if text and not start:
        raise UserError("--mix needs --mix_with, the model that the run started from.")
    try:
        if 0 <= (share := float(text or DEFAULT_SHARE)) <= 1:
            return share
    except ValueError:
        pass
    raise UserError(f"--mix is the checkpoint's share, from 0 to 1, and not {text!r}.")


def _writer(format: str) -> Callable[["Bundle", Path], tuple[str, ...] | None]:
    """It fills a folder, and may return the paths of weights that the format has no place for."""
    if format == "transformers":
        from vlmo_jax.exporting.to_transformers import write_transformers

        return write_transformers
    if format == "onnx":
        from vlmo_jax.exporting.to_onnx import check_installed, write_onnx

        check_installed()
        return write_onnx
    from vlmo_jax.checkpoints.exports import write_files

    return write_files
