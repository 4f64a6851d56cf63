"""`vlmo eval`'s scores and warnings, against NumPy on the vectors that `load` gives."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pytest

import vlmo_jax
import vlmo_jax.commands
from tests.helpers import micro_model, noise_picture
from vlmo_jax.data import Example, build
from vlmo_jax.evaluation import query_bank
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.query_bank import bank_captions, hub_penalty
from vlmo_jax.evaluation.tasks import TASKS
from vlmo_jax.evaluation.tasks.base import Result, Task, flag
from vlmo_jax.evaluation.tasks.retrieval import Retrieval
from vlmo_jax.inference.model import open_runner
from vlmo_jax.pipeline.datasets import Dataset, Split
from vlmo_jax.training.validation import default_task

CLASSES = ["red_circle", "blue_square", "green_circle", "red", "blue", "square", "left"]


@pytest.fixture(scope="module")
def model(trained):
    return vlmo_jax.load(trained)


@pytest.fixture
def score(vlmo, trained, tmp_path):
    def run(dataset, data_dir, *flags, checkpoint=trained):
        where = f"--dataset={dataset}", f"--data_dir={data_dir}", f"--output={tmp_path}/scores.json"
        code, text = vlmo("eval", f"--checkpoint={checkpoint}", *where, *flags)
        assert code == 0, text
        return json.loads((tmp_path / "scores.json").read_text()), text

    return run


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, data_dir):
    """A dataset of classes of unequal sizes, and each picture's file and class."""
    folder, rng = tmp_path_factory.mktemp("classes"), np.random.default_rng(0)
    files = {}
    for number, record in enumerate(Dataset("toy", data_dir)["test"]):
        label = CLASSES[number] if number < len(CLASSES) else rng.choice(CLASSES[:4])
        files[file := folder / "pictures" / label / f"{number}.png"] = str(label)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(record.frames[0])
    flags = "--name=things", "--split=test", f"--data_dir={folder}"
    assert vlmo_jax.commands.main(["prepare", "classes", f"{folder}/pictures", *flags]) == 0
    return folder, files


def test_classification_equals_an_independent_computation(score, labelled, model, tmp_path):
    (folder, files), templates = labelled, ["a {}", "{} on the left of a {}", "the {0} {}"]
    (tmp_path / "prompts.txt").write_bytes("\r\n".join([*templates, "", ""]).encode("utf-8-sig"))
    flags = f"--templates={tmp_path}/prompts.txt", f"--predictions={tmp_path}/guesses.json"
    scores, text = score("things", folder, "--task=classification", *flags)

    weights = []
    for label in CLASSES:
        name = label.replace("_", " ")
        mean = model.embed_texts(
            [f"a {name}", f"{name} on the left of a {name}", f"the {{0}} {name}"]
        )
        weights.append(mean.mean(axis=0) / np.linalg.norm(mean.mean(axis=0)))
    order = np.argsort(-model.embed_images(files) @ np.transpose(weights), axis=1)
    guesses, truth = np.array(CLASSES)[order], np.array(list(files.values()))
    per_class = {each: 100 * np.mean(guesses[truth == each, 0] == each) for each in CLASSES}
    assert scores["per_class"] == pytest.approx(per_class)
    assert scores["top1"] == pytest.approx(100 * np.mean(guesses[:, 0] == truth))
    assert scores["top5"] == pytest.approx(100 * (guesses[:, :5] == truth[:, None]).sum() / 24)
    assert scores["mean_per_class"] == pytest.approx(np.mean(list(per_class.values())))
    assert (scores["classes"], scores["templates"]) == (7, 3) and "'red_circle'" in text
    predicted = {
        x["id"]: x["prediction"] for x in json.loads((tmp_path / "guesses.json").read_text())
    }
    assert predicted == {
        f"{f.parent.name}/{f.name}": g for f, g in zip(files, guesses[:, 0], strict=True)
    }


def test_a_class_column_needs_no_captions(score, labelled, vlmo, tmp_path):
    folder, files = labelled
    rows = [f"{file},,{label}{' ' * (n % 2)}\n" for n, (file, label) in enumerate(files.items())]
    (tmp_path / "t.csv").write_text("".join(["file,caption,class\n", *rows]))
    flags = "--columns=class", "--name=bare", "--split=test", f"--data_dir={tmp_path}"
    assert vlmo("prepare", "table", tmp_path / "t.csv", *flags)[0] == 0
    by_folders, _ = score("things", folder, "--task=classification")
    assert score("bare", tmp_path, "--task=classification")[0] == by_folders


def test_class_names_rename_and_add_classes(score, labelled, tmp_path):
    names = {label: label for label in CLASSES} | {"absent": "right", "blue": "RED"}
    (tmp_path / "names.json").write_text(json.dumps(names))
    flags = "--task=classification", f"--class_names={tmp_path}/names.json"
    scores, text = score("things", labelled[0], *flags)
    assert scores["classes"] == 8 and "absent" not in scores["per_class"]
    assert scores["duplicate_classes"] == 2 and "warning" not in text


def test_twin_class_names_share_their_credit(score, labelled, tmp_path):
    (tmp_path / "names.json").write_text(
        json.dumps(dict.fromkeys(CLASSES, "red") | {"blue": "RED"})
    )
    flags = "--task=classification", f"--class_names={tmp_path}/names.json"
    scores, _ = score("things", labelled[0], *flags)
    assert scores["per_class"] == pytest.approx(dict.fromkeys(CLASSES, 100 / 7))
    assert (scores["top1"], scores["top5"]) == pytest.approx((100 / 7, 500 / 7))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], 100 / 12), (["--rerank=3"], 100 / 12), (["--positives=caption"], 100)],
)
def test_one_caption_for_all_scores_chance(flags, expected, score, tmp_path):
    examples = []
    for number in range(12):
        noise_picture(number).save(file := tmp_path / f"{number}.png")
        examples.append(Example(file.name, "test", [file], ["a red circle"]))
    build(examples.copy, "alike", str(tmp_path))
    scores, text = score("alike", tmp_path, *flags)
    assert (scores["t2v_r1"], scores["v2t_r1"]) == pytest.approx((expected, expected))
    assert scores["v2t_r5"] == pytest.approx(min(100, 5 * expected)) and "warning" not in text


@pytest.mark.parametrize(
    ("flag", "content", "words"),
    [
        ("--templates=a photo", b"", "a text with {} for the class"),
        ("--templates=FILE", b"a {}\nno slot", "'no slot'"),
        ("--templates=FILE", b"\n", "from 1 to"),
        ("--templates=FILE", "a {}".encode("utf-16"), "not UTF-8"),
        ("--class_names=FILE", b'["tench"]', "one JSON object"),
        ("--class_names=FILE", b'{"red": "red"}', "lacks 6 of the classes"),
        ("--class_names=FILE", b'{"red": "red",}', "not valid JSON"),
        ("--class_names=FILE", b'{"red": null}', "must give 'red' a name"),
        ("--rerank=2", b"", "does not apply"),
        ("--positives=caption", b"", "does not apply"),
    ],
)
def test_mistakes_in_classification(flag, content, words, vlmo, trained, labelled, tmp_path):
    (tmp_path / "file").write_bytes(content)
    flags = f"--checkpoint={trained}", "--dataset=things", f"--data_dir={labelled[0]}"
    flag = flag.replace("FILE", f"{tmp_path}/file")
    code, text = vlmo("eval", *flags, "--task=classification", flag)
    assert code == 1 and words in text, text


@dataclass
class Longest(Task):
    name, score_keys = "longest", ("longest",)
    words: bool = flag(False, "count words, and not letters.")

    def score(self, exam):
        texts = [text for record in exam.all_texts() for text in record.captions]
        longest = max(len(text.split() if self.words else text) for text in texts)
        return Result({"longest": longest}, longest, texts)


def test_a_new_task_needs_only_its_entry(score, data_dir, vlmo, monkeypatch):
    monkeypatch.setitem(TASKS, "longest", Longest)
    captions = [record.captions[0] for record in Dataset("toy", data_dir)["test"]]
    assert score("toy", data_dir, "--task=longest")[0]["longest"] == max(map(len, captions))
    scores, _ = score("toy", data_dir, "--task=longest", "--words")  # replaces its own file
    assert scores == {"longest": max(len(each.split()) for each in captions), "step": 6}
    assert "--words does not apply" in vlmo("eval", "--checkpoint=a", "--dataset=b", "--words")[1]


def test_training_scores_classes_by_classification(labelled, data_dir):
    assert (
        default_task(Dataset("things", labelled[0])["test"], micro_model()).name == "classification"
    )
    assert default_task(Dataset("toy", data_dir)["val"], micro_model()).name == "retrieval"
    assert default_task(Dataset("toy", data_dir)["val"], micro_model(heads=["mlm"])) is None


def test_duplicates_are_counted_and_unreadable_captions_get_a_warning(score, tmp_path):
    captions = ["a red circle", "A RED circle", "a square", "一只狗", "a blue circle"]
    examples = []
    for number, caption in enumerate(captions):
        noise_picture(min(number, 3)).save(
            file := tmp_path / f"{number}.{'png' if number < 4 else 'bmp'}"
        )
        examples.append(Example(file.name, "test", [file], [caption]))
    examples[2] = replace(examples[2], captions=["a square"] * 2)  # its own repeat is harmless
    build(examples.copy, "flawed", str(tmp_path))
    scores, text = score("flawed", tmp_path)
    assert (scores["duplicate_texts"], scores["duplicate_visuals"]) == (2, 2)
    assert scores["texts_unreadable"] == pytest.approx(100 / 6)
    assert text.count("warning") == 1 and "'一只狗'" in text


def test_the_step_is_named_and_step_0_explained(score, trained, data_dir, tmp_path):
    scores, text = score("toy", data_dir)
    assert scores["step"] == 6 and "step 6" in text and "warning" not in text
    workdir = shutil.copytree(trained, tmp_path / "run")
    (workdir / "best/6").rename(workdir / "best/0")
    scores, text = score("toy", data_dir, checkpoint=f"{workdir}:best")
    assert scores["step"] == 0 and "untrained" in text


def test_each_record_is_read_once(trained, data_dir, monkeypatch):
    reads, fetch = Counter(), Split.__getitem__
    monkeypatch.setattr(Split, "__getitem__", lambda s, n: reads.update([n]) or fetch(s, n))
    run, _ = open_runner(trained, batch_size=8)
    Retrieval()(Exam(run, Dataset("toy", data_dir)["test"]))
    assert reads == dict.fromkeys(range(24), 1)


@pytest.mark.parametrize("seed", range(5))
def test_a_hubs_penalty_is_its_mean_similarity_to_its_nearest(seed, monkeypatch):
    monkeypatch.setattr(query_bank, "BLOCK", 200)
    rng = np.random.default_rng(seed)
    items, bank = rng.normal(size=(23, 8)), rng.normal(size=(rng.integers(16, 60), 8))
    expected = [0.75 * np.mean(sorted(bank @ item)[-16:]) for item in items]
    np.testing.assert_allclose(hub_penalty(items, bank), expected, atol=1e-5)
    with pytest.raises(vlmo_jax.UserError, match="no 16 nearest"):
        hub_penalty(items, bank[:15])


def test_a_query_bank_corrects_text_to_picture_alone(score, model, data_dir, vlmo, trained):
    toy = Dataset("toy", data_dir)
    queries = [record.captions[0] for record in toy["test"]]
    bank = {caption for record in toy["train"] for caption in record.captions} - set(queries)
    pictures = model.embed_images(record.frames[0] for record in toy["test"])
    nearest = np.sort(model.embed_texts(bank) @ pictures.T, axis=0)[-16:]
    similarity = model.embed_texts(queries) @ pictures.T - 0.75 * nearest.mean(axis=0)
    places = (similarity >= similarity.diagonal()[:, None]).sum(axis=1)

    (plain, _), (scores, _) = score("toy", data_dir), score("toy", data_dir, "--query_bank=toy")
    expected = {f"t2v_r{k}": 100 * np.mean(places <= k) for k in (1, 5, 10)}
    expected["t2v_medr"] = np.median(places)
    assert scores.items() >= (expected | {"query_bank": len(bank)}).items()
    assert all(scores[name] == plain[name] for name in plain if name.startswith("v2t"))
    assert scores["mrr"] == pytest.approx(100 * np.mean(1 / places)) != plain["mrr"]

    first, *others = sorted(bank)
    assert bank_captions(toy["train"], [*queries, f" {first.upper()}."]) == others
    with pytest.raises(vlmo_jax.UserError, match="has 0 different captions that are not among"):
        bank_captions(toy["test"], queries)
    flags = f"--checkpoint={trained}", f"--data_dir={data_dir}", "--query_bank=toy"
    assert "is the split to be scored" in vlmo("eval", "--dataset=toy", "--split=train", *flags)[1]
