"""`vlmo_jax.export`: a model to a folder in one of three formats."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

from vlmo_jax.checkpoints.bundle import Bundle, describe_step
from vlmo_jax.checkpoints.exports import check_free, check_whole, new_folder, write_files
from vlmo_jax.checkpoints.layout import BEST, EXPERIMENT
from vlmo_jax.checkpoints.provenance import Scores
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.exporting import FORMATS, mixing
from vlmo_jax.exporting.cards import describe_int8
from vlmo_jax.exporting.to_onnx import check_installed, write_onnx
from vlmo_jax.exporting.to_transformers import write_transformers
from vlmo_jax.inference.bundles import bundle_of
from vlmo_jax.inference.model import LoadedModel, PathLike
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.pretrained.report import Report
from vlmo_jax.storage.paths import as_path, on_a_disk

DEFAULT_SHARE = 0.5


@dataclass(frozen=True)
class Exported:
    """An export's folder, which serves as a path. Print it to see what it holds."""

    folder: Path
    notes: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return "\n".join([f"Exported to {self.folder}", *self.notes])


def export(
    model: LoadedModel | PathLike,
    out: PathLike,
    format: str = "vlmo",
    *,
    int8: bool = False,
    mix_with: LoadedModel | PathLike = "",
    mix: float | None = None,
    scores: Mapping[str, Mapping[str, float]] | None = None,
    answers: PathLike = "",
) -> Exported:
    """Writes a loaded model, or any checkpoint, and its model card into a new or empty folder.

    `format` says who loads it: "vlmo" for this library, "transformers" for that one and for
    sentence-transformers, or "onnx". With "onnx", `int8` quantises the dense layers.
    `mix_with` is the model that it was fine-tuned from, to average it with, and `mix` is the
    fine-tuned model's share of that average, or else 0.5.
    `scores` are more columns for the card, by their titles: {"shop, test": found.scores}.
    `answers` is the answer list of a released VQA file.
    """
    if format not in FORMATS:
        raise unknown("format", str(format), FORMATS)
    if int8 and format != "onnx":
        raise UserError("--int8 needs --format=onnx.")
    share, more_scores = _share(mix, mix_with), _checked(scores or {})
    folder = on_a_disk(out).absolute()
    check_free(folder)  # before gigabytes are read
    if format == "onnx":
        check_installed()

    bundle, workdir = _bundle_of(model, answers), _workdir(model)
    notes = [] if bundle.step is None else [f"It holds {describe_step(bundle.step)}."]
    if workdir and (best := _best_step(workdir)) not in (None, bundle.step):
        notes += [f"Step {best} scored best on the validation data. For it, export {workdir}:best."]
    if mix_with:
        start = _bundle_of(mix_with, answers)
        start_name = "" if isinstance(mix_with, LoadedModel) else os.fspath(mix_with)
        mixed, unmixed = mixing.mix(bundle, start, share)
        mixing.check_started_from(bundle, start)
        if workdir:
            mixing.check_named_start(workdir, start_name, start)
        notes.append(change := mixing.describe_mix(share, unmixed))
        bundle = replace(mixed, provenance=bundle.provenance.after(change))

    check_whole(bundle)
    bundle = replace(bundle, provenance=bundle.provenance.with_scores(more_scores))
    with new_folder(folder) as scratch:
        notes.append(_write(bundle, scratch, format, int8))
    return Exported(folder, tuple(notes))


def _share(mix: float | None, start: object) -> float:
    if mix is None:
        return DEFAULT_SHARE
    if not start:
        raise UserError("--mix needs --mix_with, the model that the run started from.")
    if not isinstance(mix, Real) or not 0 <= mix <= 1:
        raise UserError(f"--mix is the checkpoint's share, from 0 to 1, and not {mix!r}.")
    return float(mix)


def _checked(scores: Mapping[str, Mapping[str, float]]) -> Scores:
    """Only numbers reach the card. A file of scores also holds names and paths."""
    if not isinstance(scores, Mapping) or not all(isinstance(x, Mapping) for x in scores.values()):
        raise UserError('Give each set of scores a title: scores={"shop, test": found.scores}.')
    return {
        str(title): {str(name): float(x) for name, x in column.items() if isinstance(x, Real)}
        for title, column in scores.items()
    }


def _bundle_of(model: LoadedModel | PathLike, answers: PathLike) -> Bundle:
    if isinstance(model, LoadedModel):
        return bundle_of(model._run)
    if not isinstance(model, str | os.PathLike):
        raise UserError(
            "export takes a model from `vlmo_jax.load`, or a checkpoint such as 'runs/mine:best', "
            f"and not a {type(model).__name__}."
        )
    return read_checkpoint(model, os.fspath(answers))


def _workdir(model: LoadedModel | PathLike) -> Path | None:
    if isinstance(model, LoadedModel):
        return None
    path = as_path(os.fspath(model).removesuffix(f":{BEST}"))
    return path if (path / EXPERIMENT).exists() else None


def _best_step(workdir: Path) -> int | None:
    from vlmo_jax.checkpoints.runs import saved_step  # only a workdir needs Orbax

    return saved_step(workdir, BEST)


def _write(bundle: Bundle, folder: Path, format: str, int8: bool) -> str:
    """Fills the folder, and says what it holds."""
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
