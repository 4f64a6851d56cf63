"""The one record that every format becomes."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from vlmo_jax.media.ocr import Word

NO_LABEL = -1
WHOLE_PICTURE = (0.0, 0.0, 1.0, 1.0)


def features() -> Any:
    """The record as TensorFlow Datasets (TFDS) describes it."""
    from tensorflow_datasets import features as types  # here, since it takes a second to load

    text = types.Text()
    box = types.Tensor(shape=(4,), dtype=np.float32)  # x0, y0, x1, y1 in 0..1
    return types.FeaturesDict(
        {
            "id": text,
            # Plain bytes: TFDS's own picture features need TensorFlow and ignore EXIF rotation.
            "frames": types.Sequence(types.Tensor(shape=(), dtype=np.str_)),
            "query_pictures": types.Sequence(types.Tensor(shape=(), dtype=np.str_)),
            "captions": types.Sequence(text),
            "scene_text": types.Sequence({"word": text, "box": box}),
            "objects": types.Sequence(
                {"frame": np.int32, "tag": text, "box": box, "score": np.float32}
            ),
            # `answers` and `values` are JSON lists, because a list in a list needs TensorFlow too.
            "questions": types.Sequence(
                {"id": text, "text": text, "answer": text, "answers": text}
            ),
            "columns": types.Sequence({"name": text, "values": text}),
            "label": np.int32,
        }
    )


@cache
def example_proto() -> Any:
    """The class of tf.train.Example, in which TFDS stores a record."""
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example


def encodable(text: str) -> str:
    """Half an emoji becomes a question mark."""
    return text.encode(errors="replace").decode()


def encodable_name(name: str) -> str:
    r"""A byte of a file's name that is not UTF-8 is spelt out, as \xe9, so names stay distinct."""
    return name.encode(errors="backslashreplace").decode().replace("\\udc", "\\x")


class Detection(NamedTuple):
    """An object that a detector found in one of a record's frames."""

    frame: int
    tag: str
    box: tuple[float, ...]  # as a word's
    score: float = 1.0


class Question(NamedTuple):
    """A question about a picture, with its answers."""

    id: str
    text: str
    answer: str = ""  # the agreed one; empty in a test set
    answers: tuple[str, ...] = ()  # one per person asked


@dataclass(frozen=True)
class Record:
    """A picture, a pair of pictures or a clip, with all the text that belongs to it."""

    id: str
    frames: tuple[bytes, ...] = ()
    captions: tuple[str, ...] = ()
    questions: tuple[Question, ...] = ()
    label: int = NO_LABEL
    scene_text: tuple[Word, ...] = ()
    objects: tuple[Detection, ...] = ()
    # A table's other columns: one value for each caption, or one value if there is no caption.
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    # Pictures that should find this one, as its captions should. They may be customers' photos.
    query_pictures: tuple[bytes, ...] = ()

    @property
    def middle_frame(self) -> bytes:
        """What stands for a clip wherever one picture is read."""
        return self.frames[len(self.frames) // 2]

    def serialize(self) -> bytes:
        """Straight into the proto: TFDS's general encoder takes longer than a small picture."""
        words, objects, questions = self.scene_text, self.objects, self.questions
        texts = {
            "id": [self.id],
            "captions": self.captions,
            "scene_text/word": [word.text for word in words],
            "objects/tag": [each.tag for each in objects],
            "questions/id": [question.id for question in questions],
            "questions/text": [question.text for question in questions],
            "questions/answer": [question.answer for question in questions],
            "questions/answers": [json.dumps(question.answers) for question in questions],
            "columns/name": list(self.columns),
            "columns/values": [json.dumps(values) for values in self.columns.values()],
        }
        example = example_proto()()
        fields = example.features.feature
        for name, values in texts.items():
            fields[name].bytes_list.value.extend([value.encode() for value in values])
        fields["frames"].bytes_list.value.extend(self.frames)
        fields["query_pictures"].bytes_list.value.extend(self.query_pictures)
        fields["label"].int64_list.value.append(self.label)
        fields["scene_text/box"].float_list.value.extend([x for word in words for x in word.box])
        fields["objects/frame"].int64_list.value.extend([each.frame for each in objects])
        fields["objects/box"].float_list.value.extend([x for each in objects for x in each.box])
        fields["objects/score"].float_list.value.extend([each.score for each in objects])
        return example.SerializeToString(deterministic=True)

    @staticmethod
    def parse(serialized: bytes) -> "Record":
        """Straight from the proto: TFDS's general decoder takes longer than a small picture."""
        fields = example_proto().FromString(serialized).features.feature

        def texts(name: str) -> list[str]:
            return [each.decode() for each in fields[name].bytes_list.value]

        def boxes(name: str) -> Iterator[tuple[float, ...]]:
            return zip(*[iter(fields[name].float_list.value)] * 4, strict=True)

        # Most records have none of these four, and each field that is looked up takes time.
        questions: tuple[Question, ...] = ()
        if ids := texts("questions/id"):
            asked, agreed = texts("questions/text"), texts("questions/answer")
            answers = (tuple(json.loads(each)) for each in texts("questions/answers"))
            questions = tuple(map(Question, ids, asked, agreed, answers))
        words: tuple[Word, ...] = ()
        if spelt := texts("scene_text/word"):
            words = tuple(map(Word, spelt, boxes("scene_text/box")))
        objects: tuple[Detection, ...] = ()
        if tags := texts("objects/tag"):
            frames, scores = fields["objects/frame"].int64_list, fields["objects/score"].float_list
            objects = tuple(map(Detection, frames.value, tags, boxes("objects/box"), scores.value))
        columns = {}
        if names := texts("columns/name"):
            values = (tuple(json.loads(each)) for each in texts("columns/values"))
            columns = dict(zip(names, values, strict=True))
        return Record(
            texts("id")[0],
            tuple(fields["frames"].bytes_list.value),
            tuple(texts("captions")),
            questions,
            fields["label"].int64_list.value[0],
            words,
            objects,
            columns,
            tuple(fields["query_pictures"].bytes_list.value),
        )
