"""usage: vlmo eval --checkpoint=CKPT --dataset=NAME [--split=test] [--task=retrieval] [--output=F]

CKPT is a workdir, DIR:best, an export, a released file, or a Hugging Face id or folder.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlmo_jax.commands.parsing import Flags, output_file
from vlmo_jax.errors import UserError

if TYPE_CHECKING:
    from vlmo_jax.evaluation.tasks import Evaluator, Result
    from vlmo_jax.pipeline.datasets import Split

RETRIEVAL_ONLY = ("picture", "rerank", "ranking", "shuffle_ocr", "frames", "paragraphs")


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("checkpoint", "", "The model.")
    flags.text("dataset", "", "A prepared dataset.")
    flags.text("split", "test", "The split to score.")
    flags.choice("task", ["retrieval", "vqa", "nlvr2"], "What to score.")
    flags.text("output", "", "Write the scores to this JSON file.")
    flags.text("picture", "", "Retrieval: draw sample queries and their top hits to this PNG file.")
    flags.choice("positives", ["picture", "caption"], "With `caption`, identical captions match.")
    flags.number("frames", "Retrieval: frames to take of a clip; else the model's number, or 4.")
    flags.switch("paragraphs", "Retrieval: join all captions of a picture or clip into one query.")
    flags.number("rerank", "Retrieval: put this many top hits in order again with the ITM head.")
    flags.text("predictions", "", "VQA and NLVR2: write each prediction to this JSON file.")
    flags.switch("shuffle_pictures", "A control: give each example another's pictures.")
    flags.switch("shuffle_ocr", "A control: give each picture another's scene text.")
    flags.text(
        "ranking", "", "With scene text: image, fusion, average or switch; else the model's."
    )
    flags.number("image_size", "Resize the model's positions to this many pixels.")
    flags.number("batch_size", "Rows at a time; else 32 a device.")
    flags.choice("dtype", ["auto", "float32", "bfloat16"], "Of matrix products.")
    flags.answers()
    flags.data_dir()
    flags.hosts()
    flags.parse(arguments, required=["checkpoint", "dataset"])
    options = flags.values
    for name in ["predictions"] if options.task == "retrieval" else RETRIEVAL_ONLY:
        if options[name].value:
            raise UserError(f"--{name} does not apply to --task={options.task}. Leave it out.")
    for flag in (options[name] for name in ("output", "picture", "predictions")):
        if flag.value:
            flag.value = str(output_file(flag.value, picture=flag.name == "picture"))
    from vlmo_jax.distributed.hosts import wait_for_all

    flags.join_hosts()
    evaluate(options)
    wait_for_all()


def evaluate(options: Any) -> None:
    from vlmo_jax.distributed.hosts import is_leader
    from vlmo_jax.evaluation.figure import draw_hits
    from vlmo_jax.evaluation.tasks import Evaluator
    from vlmo_jax.inference.model import open_runner
    from vlmo_jax.pipeline.datasets import open_datasets

    dataset, name = open_datasets([options.dataset], options.data_dir)[0], options.split
    if name not in dataset:  # as a table spelt it, such as Validation
        name = importlib.import_module("vlmo_jax.data").split_name(name)
    split = dataset[name]
    run, report = open_runner(
        options.checkpoint,
        options.answers,
        options.image_size,
        options.batch_size,
        options.dtype,
        options.ranking,
    )
    run = run.on_all_hosts()
    if is_leader() and (report.resized or report.dropped):
        print(f"{options.checkpoint}\n{report}", file=sys.stderr)
    reads = run.config.scene_text if options.task == "retrieval" else None
    if options.shuffle_ocr and not (reads and split.has_scene_text):
        raise UserError("--shuffle_ocr needs a model and a dataset with scene text. Leave it out.")
    controls = options.shuffle_pictures, options.shuffle_ocr
    evaluator = Evaluator(run, split, options.task, *controls, options.frames)
    if options.task == "retrieval":
        if options.rerank:
            run.require("itm", "--rerank")
        gallery = evaluator.embed(options.positives == "caption", options.paragraphs)
        result = evaluator.retrieval(gallery, options.rerank)
    else:
        result = evaluator()
    if not is_leader():
        return

    scores, notes = _conditions(options, evaluator, result)
    print(", ".join([split.name, *notes]))
    print(_table(scores, split) if options.task == "retrieval" else result)
    if options.output:
        Path(options.output).write_text(json.dumps(scores, indent=2) + "\n")
    if options.predictions:
        Path(options.predictions).write_text(json.dumps(result.predictions) + "\n")
    if options.picture:
        draw_hits(gallery, evaluator, Path(options.picture))


def _conditions(
    options: Any, evaluator: "Evaluator", result: "Result"
) -> tuple[dict[str, Any], list[str]]:
    """The scores with what they have to be read by, and the same in words."""
    split, config = evaluator.split, evaluator.run.config
    retrieval = options.task == "retrieval"
    reads, clips = retrieval and config.scene_text, retrieval and split.has_clips
    assert evaluator.run.tokenizer
    cut = 100 * evaluator.run.tokenizer.share_cut(result.texts)
    scores: dict[str, Any] = result.scores | ({"skipped": split.skipped} if split.skipped else {})
    scores |= {"texts_cut": cut} if cut else {}
    scores |= {"frames": evaluator.frames} if clips else {}
    if reads:
        with_ocr = int((split.counts["scene_text"] > 0).sum())
        scores |= {"ranking": reads.ranking, "with_ocr": with_ocr}
    timed, length = config.vision_side.stack.time_layers, config.text_side.length
    few = retrieval and len(split) <= 10
    bare = int((split.counts["captions"] == 0).sum()) if retrieval else 0
    notes = {
        f"frames: {evaluator.frames}{'' if timed else ', averaged'}": clips,
        f"paragraphs of up to {length} tokens": options.paragraphs,
        f"{cut:.3g}% of texts cut at {length} tokens": cut,
        f"ranking: {scores.get('ranking')}": reads,
        f"OCR in {scores.get('with_ocr')} pictures": reads and split.has_scene_text,
        f"no OCR, though the model reads it (`vlmo annotate {options.dataset} --ocr` adds it)": (
            reads and not split.has_scene_text
        ),
        "OCR shuffled": options.shuffle_ocr,
        f"without {split.skipped} broken examples": split.skipped,
        f"{bare} without a caption, which are in the gallery and are no queries": bare,
        f"a gallery of only {len(split)}, so any model finds each in its top {len(split)}": few,
        f"top {options.rerank} re-ranked by ITM": options.rerank,
        "identical captions match": options.positives == "caption",
        "pictures shuffled": options.shuffle_pictures,
        "no answers to score against; --predictions saves the model's": result.headline is None,
    }
    return scores, [note for note, applies in notes.items() if applies]


def _table(scores: dict[str, float], split: "Split") -> str:
    visual = "video" if split.has_clips else "image"
    lines = [f"{'':14}{'queries':>9}{'R@1':>7}{'R@5':>7}{'R@10':>7}{'median rank':>13}"]
    for name, way, count in [
        (f"text to {visual}", "t2v", scores["texts"]),
        (f"{visual} to text", "v2t", (split.counts["captions"] > 0).sum()),
    ]:
        recalls = "".join(f"{scores[f'{way}_r{k}']:7.1f}" for k in (1, 5, 10))
        lines.append(f"{name:14}{count:9,}{recalls}{scores[f'{way}_medr']:13g}")
    return "\n".join(lines)
