"""usage: vlmo export CKPT --out=DIR [--format=transformers|onnx] [--int8] [--mix_with=START]

Writes the weights, the tokenizer and a model card: a folder that loads from disk or the hub.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from vlmo_jax.checkpoints.layout import BEST, EXPERIMENT
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError
from vlmo_jax.storage.paths import as_path, on_a_disk

if TYPE_CHECKING:
    from vlmo_jax.checkpoints.bundle import Bundle

FORMATS = ("vlmo", "transformers", "onnx")
DEFAULT_SHARE = 0.5


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("out", "", "A new or empty folder.")
    flags.choice("format", FORMATS, "Who loads it: this library, transformers or an ONNX runtime.")
    flags.switch("int8", "With --format=onnx: quantise the dense layers, for speed on a CPU.")
    flags.text("mix_with", "", "The model that CKPT was fine-tuned from, to average it with.")
    flags.text("mix", "", f"CKPT's share of that average, from 0 to 1; else {DEFAULT_SHARE}.")
    flags.answers()
    positional = flags.parse(arguments, required=["out"], most=1)
    if not positional:
        raise UserError(f"Name the checkpoint to export.\n{flags.usage}")
    checkpoint, options = positional[0], flags.values
    if options.int8 and options.format != "onnx":
        raise UserError("--int8 needs --format=onnx.")
    share = _share(options.mix, options.mix_with)
    out = on_a_disk(options.out).absolute()

    import jax

    # A training run may hold the accelerator, and a TPU lends itself to one process only.
    jax.config.update("jax_platforms", "cpu")

    from vlmo_jax.checkpoints.bundle import describe_step
    from vlmo_jax.checkpoints.exports import CARD, check_free, check_whole, new_folder
    from vlmo_jax.exporting.to_onnx import check_installed
    from vlmo_jax.inference.sources import read_checkpoint

    check_free(out)  # before gigabytes are read
    if options.format == "onnx":
        check_installed()
    bundle, mixing = read_checkpoint(checkpoint, options.answers), ""
    if options.mix_with:
        bundle, mixing = _mixed(checkpoint, bundle, options.mix_with, share, options.answers)
    check_whole(bundle)
    with new_folder(out) as folder:
        summary = _write(bundle, folder, options.format, options.int8)
        if mixing:
            with (folder / CARD).open("a", encoding="utf-8") as card:
                card.write(f"\n{mixing}\n")

    print(f"Exported to {options.out}")
    if bundle.step is not None:
        print(f"It holds {describe_step(bundle.step)}.")
    if (best := _best_step(checkpoint)) not in (None, bundle.step):
        print(f"Step {best} scored best on the validation data. For it, export {checkpoint}:best.")
    if mixing:
        print(mixing)
    print(summary)


def _share(text: str, start: str) -> float:
    if text and not start:
        raise UserError("--mix needs --mix_with, the model that the run started from.")
    try:
        if 0 <= (share := float(text or DEFAULT_SHARE)) <= 1:
            return share
    except ValueError:
        pass
    raise UserError(f"--mix is the checkpoint's share, from 0 to 1, and not {text!r}.")


def _workdir(checkpoint: str) -> Path | None:
    path = as_path(checkpoint.removesuffix(f":{BEST}"))
    return path if (path / EXPERIMENT).exists() else None


def _best_step(checkpoint: str) -> int | None:
    if not (workdir := _workdir(checkpoint)):
        return None
    from vlmo_jax.checkpoints.runs import saved_step  # only a workdir needs Orbax

    return saved_step(workdir, BEST)


def _mixed(
    checkpoint: str, tuned: "Bundle", start_name: str, share: float, answers: str
) -> tuple["Bundle", str]:
    """The average, and a sentence that describes it."""
    from vlmo_jax.exporting import mixing
    from vlmo_jax.inference.sources import read_checkpoint

    start = read_checkpoint(start_name, answers)
    bundle, unmixed = mixing.mix(tuned, start, share)
    mixing.check_started_from(tuned, start)
    if workdir := _workdir(checkpoint):
        mixing.check_named_start(workdir, start_name, start)
    return bundle, mixing.describe_mix(share, unmixed)


def _write(bundle: "Bundle", folder: Path, format: str, int8: bool) -> str:
    """Fills the folder, and says what it holds."""
    from vlmo_jax.checkpoints.exports import write_files
    from vlmo_jax.exporting.cards import describe_int8
    from vlmo_jax.exporting.to_onnx import write_onnx
    from vlmo_jax.exporting.to_transformers import write_transformers
    from vlmo_jax.pretrained.report import Report

    if format == "onnx":
        cosines = write_onnx(bundle, folder, int8)
        summary = "Its graphs give the model's vectors in onnxruntime. They hold no other heads."
        return f"{summary}\n{describe_int8(cosines)}" if int8 else summary
    left_out: tuple[str, ...] = ()
    if format == "transformers":
        left_out = write_transformers(bundle, folder)
    else:
        write_files(bundle, folder)
    written = tuple(path for path in bundle.weights if path not in left_out)
    return str(Report(written, dropped=bundle.unused + left_out))
