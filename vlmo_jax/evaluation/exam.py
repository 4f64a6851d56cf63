"""One model on one split: what each record shows to the model, whatever the task."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.reader import SplitReader
from vlmo_jax.evaluation.similarity import Indices
from vlmo_jax.inference.encoder import Embedded, Encoder, Vectors, Visual, shown_frames
from vlmo_jax.inference.fused import picture_row
from vlmo_jax.inference.own_similarity import OwnScores, own_scores
from vlmo_jax.inference.runner import Runner
from vlmo_jax.inference.small_vectors import check_dimensions, shortened
from vlmo_jax.objectives.base import ContrastiveObjective, features_of
from vlmo_jax.objectives.heads import weights_of_other_heads
from vlmo_jax.objectives.loss import built_in
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.feature import lacking
from vlmo_jax.pipeline.record import Word

Note = Callable[..., None]  # takes words for the heading, and keys for the file of scores


def lacks(split: Split, head: str) -> str:
    """What the split would need to score that head or, with none, the vectors: what trains it."""
    return lacking(features_of([built_in(head) if head else ContrastiveObjective()]), split)


def shuffled_records(count: int) -> Indices:
    """Whose pictures each record gets in a control. It is one cycle, so none keeps its own."""
    others, order = np.arange(count), np.random.default_rng(0).permutation(count)
    others[order] = np.roll(order, 1)
    return others


class Exam:
    """What a task scores. On many hosts, all make the same calls and get the same results."""

    def __init__(
        self,
        run: Runner,
        split: Split,
        *,
        frames: int = 0,
        dimensions: int | None = None,
        shuffle_pictures: bool = False,
        shuffle_ocr: bool = False,
        run_ocr: bool = False,
    ) -> None:
        """A shuffle is a control: it gives each record another's pictures, or only their OCR.

        With `run_ocr`, a model that reads scene text gets it from OCR if none has read the split.
        """
        reading = run.config.scene_text
        if shuffle_ocr and not ((reading or run.config.sign_slots) and split.has_scene_text):
            raise UserError(
                "--shuffle_ocr needs a model and a dataset with scene text. Leave it out."
            )
        if dimensions is not None:
            run.refuse_own_similarity("--dimensions")
            check_dimensions(dimensions, run.config.embedding_width)
        self.run, self.split, self.frames = run, split, run.clip_length(frames)
        self.dimensions = dimensions
        # Under aggregation the image token sees the words too, through the fusion token.
        needs_words = reading is not None and not (reading.late and reading.ranking == "image")
        needs_words |= bool(run.config.sign_slots)
        self._runs_ocr = run_ocr and needs_words and not split.ocr_done
        self._shuffles_pictures, self._shuffles_ocr = shuffle_pictures, shuffle_ocr
        own, others = np.arange(len(split)), shuffled_records(len(split))
        self._pictures_of = others if shuffle_pictures else own
        self._words_of = others if shuffle_pictures or shuffle_ocr else own
        self.is_clip = split.counts["frames"][self._pictures_of] > 1
        reader = SplitReader(split)
        self.read, self.all_texts = reader.read, reader.all_texts

    def lacks(self, head: str) -> str:
        return lacks(self.split, head)

    def lacks_pictures(self) -> str:
        """For a task that can do without captions."""
        return "" if self.split.counts["frames"].all() else "pictures"

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.run, unit_length=False)  # ViSTA ranks by its average as it is

    def shown(self, record: int) -> Visual:
        """The frames and the scene text that the dual encoder is given for a record."""
        stored = self.read(int(self._pictures_of[record])).frames
        return Visual(shown_frames(stored, self.frames), self._words(record))

    def viewer(self) -> Callable[[int], Visual]:
        """`shown`, for a figure. It keeps no model in memory, and has only the words it read."""
        split, pictures_of, words_of = self.split, self._pictures_of, self._words_of
        frames, reads = self.frames, bool(self.run.config.scene_text)

        def show(record: int) -> Visual:
            words = split[words_of[record]].scene_text if reads else ()
            return Visual(shown_frames(split[pictures_of[record]].frames, frames), words)

        return show

    def _words(self, record: int) -> Sequence[Word] | None:
        return None if self._runs_ocr else self.read(int(self._words_of[record])).scene_text

    def fused(self, record: int) -> Visual:
        """The frames and the scene text that the fused pass is given for a record."""
        own, frames = self.read(int(self._pictures_of[record])), self.run.config.fused_frames
        pictures = shown_frames(own.frames, frames) if frames > 1 else [own.middle_frame]
        return Visual(pictures, self._words(record))

    def picture_row(self, record: int) -> Batch:
        return picture_row(self.run, self.fused(record))

    def pair_row(self, record: int) -> Batch:
        """NLVR2's two pictures."""
        stored = self.read(int(self._pictures_of[record])).frames
        return Batch({"frames": self.run.frames(stored[:2])})

    def visuals(self) -> Embedded:
        """A vector for each record. Call it before `all_texts`, so that each is read only once."""
        vectors = np.empty((len(self.split), self.run.config.embedding_width), np.float32)
        inputs = np.empty(len(self.split), object)
        for records in (np.flatnonzero(~self.is_clip), np.flatnonzero(self.is_clip)):
            vectors[records], inputs[records] = self._of_one_shape(records)
        return Embedded(shortened(vectors, self.dimensions), inputs.tolist())

    def texts(self, texts: Sequence[str]) -> Vectors:
        return shortened(self.encoder.texts(texts), self.dimensions)

    def own_scores(self, texts: Sequence[str]) -> OwnScores:
        """Of each text with each record, by the similarity that an objective brings."""
        return own_scores(self.run, texts, self.shown, self.is_clip)

    def _of_one_shape(self, records: Indices) -> Embedded:
        return self.encoder.visuals(lambda row: self.shown(records[row]), len(records))

    def visuals_by_frame(self) -> Embedded:
        """A vector for each frame of each record. A picture is a clip whose frames are alike."""
        counts = np.where(self.is_clip, self.frames, 1)
        owners, firsts = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts

        def one_frame(row: int) -> Visual:
            pictures, words = self.shown(owners[row])
            return Visual([pictures[row - firsts[owners[row]]]], words)

        vectors, inputs = self.encoder.visuals(one_frame, len(owners))
        rows = firsts[:, None] + np.outer(self.is_clip, np.arange(self.frames))
        vectors = shortened(vectors, self.dimensions)
        return Embedded(vectors[rows], list(map("".join, np.array(inputs)[rows])))

    def percent_cut(self, texts: Sequence[str], length: int) -> float:
        """Of these, the texts that have more tokens."""
        return 100 * self.run.text_tokenizer.with_length(length).share_cut(texts) if texts else 0

    def unreadable(self, texts: Sequence[str]) -> list[str]:
        """Those of which the tokenizer loses half or more."""
        is_unreadable = cache(self.run.text_tokenizer.unreadable)  # texts repeat
        # Such a text has such a word, and there are far fewer words to look at.
        lost = set(filter(is_unreadable, {word for text in texts for word in text.split()}))
        suspects = (text for text in texts if not lost.isdisjoint(text.split()))
        return list(filter(is_unreadable, suspects))

    def describe(self, note: Note) -> None:
        """What any task's scores depend on."""
        if self.split.skipped:
            note(f"without {self.split.skipped} broken examples", skipped=self.split.skipped)
        if self._shuffles_ocr:
            note("OCR shuffled")
        if self._shuffles_pictures:
            note("pictures shuffled")

    def describe_visuals(self, note: Note, by_frame: bool = False) -> None:
        """What the visuals' vectors depend on."""
        config, frames = self.run.config, self.frames
        if own := self.run.similarity:
            note(f"ranked by the similarity of {own.name}", similarity=own.name)
        elif idle := weights_of_other_heads(config, self.run.model.heads):
            note(f"ranked by vectors, without the objective of {idle[0].partition('/')[0]}")
        if self.dimensions:
            note(f"the first {self.dimensions} dimensions", dimensions=int(self.dimensions))
        if by_frame:
            note(f"frames: {frames}, weighted by the text", frames=frames, weight_frames=True)
        elif self.split.has_clips:
            averaged = "" if config.vision_side.stack.time_layers or own else ", averaged"
            note(f"frames: {frames}{averaged}", frames=frames)
        if not config.scene_text:
            return
        ranking = config.scene_text.ranking
        if self._runs_ocr:
            kept = f"`vlmo annotate {self.split.name.rpartition('/')[0]} --ocr` would store it"
            note(f"ranking: {ranking}, OCR run on each picture ({kept})", ranking=ranking)
        else:
            count = int((self.split.counts["scene_text"] > 0).sum())
            note(f"ranking: {ranking}, OCR in {count} pictures", ranking=ranking, with_ocr=count)
