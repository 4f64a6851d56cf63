"""`--weight_frames`: each query pools a clip anew, from the frames that are most like it."""

from functools import cached_property

import numpy as np
from jaxtyping import Float

from vlmo_jax.errors import UserError
from vlmo_jax.evaluation.similarity import Indices
from vlmo_jax.evaluation.tasks import Evaluator, Gallery, Positives
from vlmo_jax.inference.encoder import Embedded, Visual, unit_length


class WeightedFramesEvaluator(Evaluator):
    """Retrieval that keeps a vector for each frame, and ranks by `pooled_similarity`."""

    def embed(self, positives: Positives = "picture", paragraphs: bool = False) -> Gallery:
        if not self.split.has_clips:
            raise UserError(f"--weight_frames needs clips, and {self.split.name} has none.")
        if self.run.config.vision_side.stack.time_layers:
            raise UserError(
                "--weight_frames needs a vector for each frame by itself, and this model attends "
                "across frames. Leave it out."
            )
        return super().embed(positives, paragraphs)

    def _visual_vectors(self) -> Float[np.ndarray, "records frames width"]:
        return self._frame_vectors

    @cached_property
    def _frame_vectors(self) -> Float[np.ndarray, "records frames width"]:
        """`_embed_visuals` fills it. A picture counts as a clip whose frames are all alike."""
        return np.empty((len(self.split), self.frames, self.run.config.embedding_width), np.float32)

    def _embed_visuals(self, records: Indices) -> Embedded:
        is_clip = self.split.counts["frames"][self._pictures_of[records[0]]] > 1
        count = self.frames if is_clip else 1

        def one_frame(row: int) -> Visual:
            pictures, words = self.shown(int(records[row // count]))
            return Visual([pictures[row % count]], words)

        frames, inputs = self._encoder.visuals(one_frame, len(records) * count)
        self._frame_vectors[records] = frames.reshape(len(records), count, -1)
        of_clips = list(map("".join, np.reshape(inputs, (-1, count))))
        return Embedded(unit_length(self._frame_vectors[records].mean(axis=1)), of_clips)
