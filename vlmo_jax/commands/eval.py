"""usage: vlmo eval --checkpoint=CKPT --dataset=NAME [--split=test] [--task=retrieval] [--output=F]

CKPT is a workdir, DIR:best, an export, a released file, or a Hugging Face id or folder.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlmo_jax.commands import outputs
from vlmo_jax.commands.parsing import Flags
from vlmo_jax.errors import UserError

if TYPE_CHECKING:
    from vlmo_jax.evaluation.tasks import Evaluator, Gallery, Result
    from vlmo_jax.pipeline.datasets import Split

DUAL_ENCODER = ("retrieval", "classification")
ONLY_FOR = {  # the flags that only some tasks read
    **dict.fromkeys(["picture", "rerank", "paragraphs", "query_bank"], ("retrieval",)),
    "weight_frames": ("retrieval",),
    **dict.fromkeys(["ranking", "shuffle_ocr", "frames"], DUAL_ENCODER),
    **dict.fromkeys(["templates", "class_names"], ("classification",)),
    "predictions": ("classification", "vqa", "nlvr2", "captioning"),
    "beams": ("captioning",),
}


def main(arguments: list[str]) -> None:
    flags = Flags(__doc__)
    flags.text("checkpoint", "", "The model.")
    flags.text("dataset", "", "A prepared dataset.")
    flags.text("split", "test", "The split to score.")
    flags.choice("task", [*DUAL_ENCODER, "vqa", "nlvr2", "captioning"], "What to score.")
    flags.text("output", "", "Write the scores to this JSON file.")
    flags.text("picture", "", "Retrieval: draw sample queries and their top hits to this PNG file.")
    flags.choice("positives", ["picture", "caption"], "With `caption`, identical captions match.")
    flags.number("frames", "Frames to take of a clip; else the model's number, or 4.")
    flags.switch("weight_frames", "Retrieval: weight a clip's frames by their likeness to a text.")
    flags.switch("paragraphs", "Retrieval: join all captions of a picture or clip into one query.")
    flags.number("rerank", "Retrieval: put this many top hits in order again with the ITM head.")
    flags.text("query_bank", "", "Retrieval: correct hubs by this dataset's training captions.")
    flags.text(
        "templates", "", "Classification: a prompt, or a file of them; else 'a photo of a {}.'"
    )
    flags.text("class_names", "", "Classification: a JSON file of what prompts call each class.")
    flags.text("predictions", "", "All but retrieval: write each prediction to this JSON file.")
    flags.beams()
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
    for name, tasks in ONLY_FOR.items():
        if options[name].value and options.task not in tasks:
            raise UserError(f"--{name} does not apply to --task={options.task}. Leave it out.")
    from vlmo_jax.distributed import hosts

    flags.join_hosts()
    kinds = {
        "output": outputs.SCORES,
        "predictions": outputs.PREDICTIONS,
        "picture": outputs.PICTURE,
    }
    with hosts.together():
        files = outputs.check_outputs(options, **kinds) if hosts.is_leader() else {}
    evaluate(options, files)
    hosts.wait_for_all()


def evaluate(options: Any, files: dict[str, Path]) -> None:
    """`files` are those to write, by their flags."""
    from vlmo_jax.distributed.hosts import is_leader
    from vlmo_jax.evaluation import classes
    from vlmo_jax.evaluation.report import class_table, retrieval_table, unreadable_texts
    from vlmo_jax.inference.captioner import BEAMS

    # A mistake in these should not wait for the model.
    templates = classes.read_templates(options.templates or classes.PHOTO)
    names = classes.read_class_names(options.class_names) if options.class_names else None
    split = _open_split(options.dataset, options.split, options.data_dir)
    bank = _open_bank(options, split) if options.query_bank else None
    evaluator = _evaluator(options, split)

    gallery, bank_size = None, 0
    if options.task == "retrieval":
        gallery, bank_size = _gallery(options, evaluator, bank)
        result = evaluator.retrieval(gallery, options.rerank)
    elif options.task == "classification":
        result = evaluator.classification(templates, names)
    elif options.task == "captioning":
        options.beams = options.beams or BEAMS
        result = evaluator.captioning(options.beams)
    else:
        result = evaluator()
    if not is_leader():
        return

    conditions = _conditions(options, evaluator, result, bank_size)
    print(", ".join([split.name, *conditions.notes]))
    if gallery:
        print(retrieval_table(result.scores, split))
    else:
        print(class_table(result) if result.per_class else result)

    scores = result.scores | conditions.keys
    if unreadable := unreadable_texts(evaluator.run.text_tokenizer, result.texts):
        scores["texts_unreadable"] = 100 * len(unreadable) / len(result.texts)
        print(
            f"warning: The model's tokenizer cannot read {len(unreadable):,} of the "
            f"{len(result.texts):,} texts, the first being {unreadable[0]!r:.80}. Such texts look "
            "alike to it, so their scores say nothing. Use a model that knows their language.",
            file=sys.stderr,
        )
    if result.per_class:
        scores["per_class"] = result.per_class
    if "output" in files:
        outputs.write_json(files["output"], scores)
    if "predictions" in files:
        outputs.write_json(files["predictions"], result.predictions)
    if gallery and "picture" in files:
        from vlmo_jax.evaluation.figure import draw_hits

        draw_hits(gallery, evaluator, files["picture"])


def _open_split(dataset_name: str, name: str, data_dir: str) -> "Split":
    from vlmo_jax.data import open_datasets, split_name

    dataset = open_datasets([dataset_name], data_dir)[0]
    if name not in dataset:  # as a table spelt it, such as Validation
        name = split_name(name)
    return dataset[name]


def _open_bank(options: Any, scored: "Split") -> "Split":
    bank = _open_split(options.query_bank, "train", options.data_dir)
    if bank.name == scored.name:
        raise UserError(f"The query bank {bank.name} is the split to be scored. Score another.")
    return bank


def _evaluator(options: Any, split: "Split") -> "Evaluator":
    from vlmo_jax.distributed.hosts import is_leader
    from vlmo_jax.evaluation.tasks import Evaluator
    from vlmo_jax.evaluation.weighted_frames import WeightedFramesEvaluator
    from vlmo_jax.inference.model import open_runner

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
    if options.shuffle_ocr and not (run.config.scene_text and split.has_scene_text):
        raise UserError("--shuffle_ocr needs a model and a dataset with scene text. Leave it out.")
    controls = options.shuffle_pictures, options.shuffle_ocr
    kind = WeightedFramesEvaluator if options.weight_frames else Evaluator
    return kind(run, split, options.task, *controls, options.frames, run_ocr=True)


def _gallery(options: Any, evaluator: "Evaluator", bank: "Split | None") -> tuple["Gallery", int]:
    """With the number of captions in the query bank."""
    from vlmo_jax.evaluation.query_bank import NEIGHBOURS, bank_captions

    if options.rerank:
        evaluator.run.require("itm", "--rerank")
    gallery = evaluator.embed(options.positives, options.paragraphs)
    if bank is None:
        return gallery, 0
    captions = bank_captions(bank, gallery.captions, options.paragraphs)
    if len(captions) < NEIGHBOURS:
        raise UserError(
            f"{bank.name} has {len(captions)} different captions that are not among the queries, "
            f"and a query bank needs at least {NEIGHBOURS}."
        )
    return evaluator.with_query_bank(gallery, captions), len(captions)


@dataclass
class Conditions:
    """What the scores have to be read by: as keys of their file, and in words."""

    keys: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, note: str, **keys: Any) -> None:
        self.notes.append(note)
        self.keys.update(keys)


def _conditions(
    options: Any, evaluator: "Evaluator", result: "Result", bank_size: int
) -> Conditions:
    from vlmo_jax.checkpoints.bundle import describe_step

    split, run, said = evaluator.split, evaluator.run, Conditions()
    length = run.config.text_side.length
    if run.step is not None:
        said.add(describe_step(run.step), step=run.step)
    if options.task in DUAL_ENCODER:
        _describe_visuals(said, evaluator, options)
    if options.paragraphs:
        said.add(f"paragraphs of up to {length} tokens")
    cut = 100 * run.text_tokenizer.share_cut(result.texts) if result.texts else 0
    if options.task == "captioning":
        _describe_captions(said, evaluator, options.beams, cut)
    elif cut:
        said.add(f"{cut:.3g}% of texts cut at {length} tokens", texts_cut=cut)
    if split.skipped:
        said.add(f"without {split.skipped} broken examples", skipped=split.skipped)
    if options.task == "retrieval":
        if bare := int((split.counts["captions"] == 0).sum()):
            said.add(f"{bare} without a caption, which are in the gallery and are no queries")
        if (size := len(split)) <= 10:
            said.add(f"a gallery of only {size}, so any model finds each in its top {size}")
    if options.task == "classification":
        count = len(result.texts) // int(result.scores["classes"])
        said.add(f"prompts like {result.texts[0]!r:.80}, {count} for each class", templates=count)
        if result.scores["classes"] <= 5:
            said.add("five classes or fewer, so top5 is 100 for any model")
    for kind, count in result.twins.items():
        if count:
            said.add(f"{count:,} {kind} tie with a twin", **{f"duplicate_{kind}": count})
    if bank_size:
        note = f"hubs corrected by {bank_size:,} captions of {options.query_bank}/train"
        said.add(note, query_bank=bank_size)
    if options.rerank:
        said.add(f"top {options.rerank} re-ranked by ITM")
    if options.positives == "caption":
        said.add("identical captions match")
    if options.shuffle_ocr:
        said.add("OCR shuffled")
    if options.shuffle_pictures:
        said.add("pictures shuffled")
    if result.headline is None:
        said.add("no answers to score against; --predictions saves the model's")
    return said


def _describe_captions(said: Conditions, evaluator: "Evaluator", beams: int, cut: float) -> None:
    said.add(f"beams: {beams}", beams=beams)
    if cut:
        length = evaluator.run.config.text_side.length
        said.add(f"{cut:.3g}% of references longer than the model's {length} tokens")
    references = evaluator.split.counts["captions"]
    if references.any() and not references.all():
        said.add(f"{(references == 0).sum()} without a reference, which are not scored")
    if (references > 0).sum() == 1:
        said.add("only one picture, so CIDEr is 0 for any model")


def _describe_visuals(said: Conditions, evaluator: "Evaluator", options: Any) -> None:
    split, config, frames = evaluator.split, evaluator.run.config, evaluator.frames
    if options.weight_frames:
        said.add(f"frames: {frames}, weighted by the text", frames=frames, weight_frames=True)
    elif split.has_clips:
        averaged = "" if config.vision_side.stack.time_layers else ", averaged"
        said.add(f"frames: {frames}{averaged}", frames=frames)
    if not config.scene_text:
        return
    ranking, with_ocr = config.scene_text.ranking, int((split.counts["scene_text"] > 0).sum())
    if evaluator.runs_ocr:
        kept = f"`vlmo annotate {options.dataset} --ocr` would store it"
        said.add(f"ranking: {ranking}, OCR run on each picture ({kept})", ranking=ranking)
    else:
        note = f"ranking: {ranking}, OCR in {with_ocr} pictures"
        said.add(note, ranking=ranking, with_ocr=with_ocr)
