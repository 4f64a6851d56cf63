"""VQAv2. As in VLMo, train2014 and val2014 are both training data. Test sets have no answers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.text_files import read_json, reading
from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.record import Question

SPLITS = {"train2014": "train", "val2014": "train", "test2015": "test", "test-dev2015": "test_dev"}


def read(source: Source) -> Iterator[Example]:
    for path in source.files("v2_OpenEnded_mscoco_*_questions.json"):
        named = re.search("|".join(SPLITS), path.name)
        if not named:
            raise UserError(f"The name of {path} must hold one of {', '.join(SPLITS)}.")
        part, split = named[0], SPLITS[named[0]]
        annotations = path.with_name(f"v2_mscoco_{part}_annotations.json")
        answers = _answers(annotations) if split == "train" else None
        by_image = defaultdict(list)
        with reading(path, "a VQAv2 questions file that matches its annotations"):
            for each in read_json(path)["questions"]:
                known = answers[each["question_id"]] if answers is not None else ()
                question = Question(str(each["question_id"]), each["question"], *known)
                by_image[int(each["image_id"])].append(question)
        folder = part.replace("-dev", "")
        for image, questions in by_image.items():
            picture = source.picture(f"COCO_{folder}_{image:012d}.jpg", [folder])
            origin = f"{path.name}, image {image}"
            yield Example(str(image), split, [picture], questions=questions, origin=origin)


def _answers(path: Path) -> dict[int, tuple[str, tuple[str, ...]]]:
    with reading(path, "a VQAv2 annotations file"):
        return {
            each["question_id"]: (
                each["multiple_choice_answer"],
                tuple(person["answer"] for person in each["answers"]),
            )
            for each in read_json(path)["annotations"]
        }
