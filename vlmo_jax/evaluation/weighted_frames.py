"""`--weight_frames`: each query pools a clip anew, from the frames that are most like it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.query_bank import penalty_of
from vlmo_jax.evaluation.ranking import BLOCK, Indices, pooled_similarity
from vlmo_jax.evaluation.reader import fingerprint
from vlmo_jax.evaluation.tasks import Evaluator, Gallery


class WeightedFramesEvaluator(Evaluator):
    """Retrieval that keeps a vector for each frame, and ranks by `pooled_similarity`."""

    def embed(self, by_caption: bool = False, paragraphs: bool = False) -> Gallery:
        if not self.split.has_clips:
            raise UserError(f"--weight_frames needs clips, and {self.split.name} has none.")
        if self.run.config.vision_side.stack.time_layers:
            raise UserError(
                "--weight_frames needs a vector for each frame by itself, and this model attends "
                "across frames. Leave it out."
            )
        gallery = super().embed(by_caption, paragraphs)
        return replace(gallery, visuals=gallery.visuals._replace(frames=self._frame_vectors))

    def with_query_bank(self, gallery: Gallery, bank: Sequence[str]) -> Gallery:
        """The bank's captions weight the frames as the queries do."""
        texts, frames = self._embed_texts(bank), self._frame_vectors
        clips = max(1, BLOCK // (len(bank) * self.frames))
        blocks = (frames[start : start + clips] for start in range(0, len(frames), clips))
        penalty = np.concatenate([penalty_of(pooled_similarity(texts, each).T) for each in blocks])
        return replace(gallery, visuals=gallery.visuals._replace(penalty=penalty))

    @cached_property
    def _frame_vectors(self) -> Float[np.ndarray, "records frames width"]:
        """`_embed_visuals` fills it. A picture counts as a clip whose frames are all alike."""
        return np.empty((len(self.split), self.frames, self.run.config.embedding_width), np.float32)

    def _embed_visuals(self, records: Indices, vectors: np.ndarray) -> dict[int, str]:
        is_clip = self.split.counts["frames"][self._pictures_of[records[0]]] > 1
        count, fingerprints = self.frames if is_clip else 1, {}

        def make_row(row: int) -> tuple:
            record, frame = int(records[row // count]), row % count
            pictures, words = self.shown(record)
            if frame == 0:
                fingerprints[record] = fingerprint(self.run.visual(pictures, words))
            return self.run.visual([pictures[frame]], words)

        frames = self.run("visual_vector", make_row, len(records) * count)
        self._frame_vectors[records] = frames.reshape(len(records), count, -1)
        mean = self._frame_vectors[records].mean(axis=1)
        vectors[records] = mean / np.linalg.norm(mean, axis=1, keepdims=True)
        return fingerprints
