"""The one record that every format becomes."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.proto import tf_example_pb2

from vlmo_jax.media.ocr import Word

_TEXT = tfds.features.Text()
_BOX = tfds.features.Tensor(shape=(4,), dtype=np.float32)  # x0, y0, x1, y1 in 0..1

FEATURES = tfds.features.FeaturesDict(
    {
        "id": _TEXT,
        # Plain bytes: TFDS's own picture features need TensorFlow and ignore EXIF rotation.
        "frames": tfds.features.Sequence(tfds.features.Tensor(shape=(), dtype=np.str_)),
        "captions": tfds.features.Sequence(_TEXT),
        "scene_text": tfds.features.Sequence({"word": _TEXT, "box": _BOX}),
        "objects": tfds.features.Sequence(
            {"frame": np.int32, "tag": _TEXT, "box": _BOX, "score": np.float32}
        ),
        # `answers` is a JSON list, because a list in a list needs TensorFlow too.
        "questions": tfds.features.Sequence(
            {"id": _TEXT, "text": _TEXT, "answer": _TEXT, "answers": _TEXT}
        ),
        "label": np.int32,
        "columns": tfds.features.Sequence({"name": _TEXT, "values": _TEXT}),  # also a JSON list
    }
)
NO_LABEL = -1
WHOLE_PICTURE = (0.0, 0.0, 1.0, 1.0)


def encodable(text: str) -> str:
    """Half an emoji, or a file name in no known encoding, becomes a question mark."""
    return text.encode(errors="replace").decode()


class Detection(NamedTuple):
    frame: int
    tag: str
    box: tuple[float, ...]  # as a word's
    score: float = 1.0


class Question(NamedTuple):
    id: str
    text: str
    answer: str = ""  # the agreed one; empty in a test set
    answers: tuple[str, ...] = ()  # one per person asked


@dataclass(frozen=True)
class Record:
    id: str
    frames: tuple[bytes, ...] = ()
    captions: tuple[str, ...] = ()
    questions: tuple[Question, ...] = ()
    label: int = NO_LABEL
    scene_text: tuple[Word, ...] = ()
    objects: tuple[Detection, ...] = ()
    # A table's other columns: one value for each caption, or one value if there is no caption.
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)

    @property
    def middle_frame(self) -> bytes:
        """What stands for a clip wherever one picture is read."""
        return self.frames[len(self.frames) // 2]

    def serialize(self) -> bytes:
        questions = [q._asdict() | {"answers": json.dumps(q.answers)} for q in self.questions]
        return FEATURES.serialize_example(
            {
                "id": self.id,
                "frames": list(self.frames),
                "captions": list(self.captions),
                "scene_text": [{"word": text, "box": list(box)} for text, box in self.scene_text],
                "objects": [each._asdict() | {"box": list(each.box)} for each in self.objects],
                "questions": questions,
                "label": self.label,
                "columns": [{"name": k, "values": json.dumps(v)} for k, v in self.columns.items()],
            }
        )

    @staticmethod
    def parse(serialized: bytes) -> "Record":
        """Straight from the proto: TFDS's general decoder takes longer than a small picture."""
        fields = tf_example_pb2.Example.FromString(serialized).features.feature

        def texts(name: str) -> list[str]:
            return [each.decode() for each in fields[name].bytes_list.value]

        def boxes(name: str) -> Iterator[tuple[float, ...]]:
            return zip(*[iter(fields[name].float_list.value)] * 4, strict=True)

        *questions, answers = (texts(f"questions/{name}") for name in Question._fields)
        frames, scores = fields["objects/frame"].int64_list, fields["objects/score"].float_list
        objects = frames.value, texts("objects/tag"), boxes("objects/box"), scores.value
        columns = zip(texts("columns/name"), texts("columns/values"), strict=True)
        return Record(
            texts("id")[0],
            tuple(fields["frames"].bytes_list.value),
            tuple(texts("captions")),
            tuple(map(Question, *questions, (tuple(json.loads(each)) for each in answers))),
            fields["label"].int64_list.value[0],
            tuple(map(Word, texts("scene_text/word"), boxes("scene_text/box"))),
            tuple(map(Detection, *objects)),
            {name: tuple(json.loads(values)) for name, values in columns},
        )
