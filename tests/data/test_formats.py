import io
import json
import re
import shutil
import tarfile

import pytest

from tests.helpers import REAL_DATA, encoded, needs_real_data, noise_picture, write_video
from vlmo_jax.data import RENDERED
from vlmo_jax.data.archives import webdataset
from vlmo_jax.data.rendered.shapes import COLOURS, PLACES
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.datasets import Dataset

FORMATS = REAL_DATA / "formats"


def test_karpathy_folds_restval_into_train(prepare, put, tmp_path):
    images = [
        {
            "filepath": "val2014",
            "filename": f"{split}.jpg",
            "split": split,
            "sentences": [{"raw": split}],
        }
        for split in ("train", "restval", "val", "test")
    ]
    put(*(f"val2014/{image['filename']}" for image in images))
    (tmp_path / "karpathy").mkdir()
    (tmp_path / "karpathy/dataset_coco.json").write_text(json.dumps({"images": images}))
    found = {
        name: [r.captions[0] for r in rs] for name, rs in prepare("karpathy", tmp_path).items()
    }
    assert found == {"train": ["train", "restval"], "val": ["val"], "test": ["test"]}


@pytest.mark.parametrize("format", ["karpathy", "coco", "visual_genome", "nlvr2"])
@pytest.mark.parametrize("content", ['{"other": 1}', '{"images": [', "[1]"])
def test_a_file_of_another_format_is_named(format, content, prepare, tmp_path):
    (tmp_path / "x.json").write_text(content)
    assert re.search(r"x\.json(, row 1)? is not", prepare(format, tmp_path / "x.json"))


@needs_real_data
@pytest.mark.parametrize("name", ["coco", "flickr30k", "flickr8k"])
def test_real_karpathy(name, prepare, put, tmp_path):
    path = FORMATS / f"karpathy/dataset_{name}.json"
    images = json.loads(path.read_text())["images"]
    put(*(f"{image.get('filepath', '.')}/{image['filename']}" for image in images))
    splits = prepare("karpathy", path, f"--media={tmp_path}")
    assert {r.id: len(r.captions) for rs in splits.values() for r in rs} == {
        image["filename"]: 5 for image in images
    }


@needs_real_data
def test_real_coco(prepare, put, tmp_path):
    shutil.copytree(FORMATS / "coco", tmp_path / "annotations")
    content = json.loads((FORMATS / "coco/captions_val2017.json").read_text())
    put(*(f"val2017/{image['file_name']}" for image in content["images"]))
    pairs = {(r.id, c) for r in prepare("coco", tmp_path)["val"] for c in r.captions}
    assert pairs == {(str(a["image_id"]), a["caption"].strip()) for a in content["annotations"]}


@needs_real_data
def test_real_visual_genome(prepare, put, tmp_path):
    put("images/VG_100K_2/1.jpg")
    (record,) = prepare("visual_genome", FORMATS / "visual_genome", f"--media={tmp_path}")["train"]
    assert (record.id, len(record.captions), len(record.frames)) == ("1", 3, 1)


@needs_real_data
def test_real_vqav2(prepare):
    records = prepare("vqav2", REAL_DATA / "vqa/vqav2")["train"]
    questions = [question for record in records for question in record.questions]
    assert (len(records), len(questions)) == (73, 112)
    assert all(len(q.answers) == 10 and q.answer in q.answers for q in questions)


def test_vqav2_test_sets_have_no_answers(prepare, put, tmp_path):
    put("test2015/COCO_test2015_000000000042.jpg")
    questions = {"questions": [{"image_id": 42, "question_id": 42000, "question": "What?"}]}
    (tmp_path / "v2_OpenEnded_mscoco_test-dev2015_questions.json").write_text(json.dumps(questions))
    assert prepare("vqav2", tmp_path)["test_dev"][0].questions == (("42000", "What?", "", ()),)


@needs_real_data
def test_real_nlvr2(prepare, put, tmp_path):
    rows = [json.loads(line) for line in (FORMATS / "nlvr2/dev.json").read_text().splitlines()]
    names = [[f"dev/{row['identifier'][:-2]}-img{n}.png" for n in (0, 1)] for row in rows]
    put(*(name for pair in names for name in pair))
    records = prepare("nlvr2", FORMATS / "nlvr2", f"--media={tmp_path}")["val"]
    for record, row, pair in zip(records, rows, names, strict=True):
        assert (record.captions, record.label) == ((row["sentence"],), row["label"] == "True")
        assert list(record.frames) == [(tmp_path / name).read_bytes() for name in pair]


def write_tar(path, *groups):
    with tarfile.open(path, "w") as archive:
        for name, content in (member for members in groups for member in members.items()):
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))


def test_webdataset(prepare, tmp_path):
    pictures = [encoded(noise_picture(seed), "JPEG") for seed in range(2)]
    for shard, picture in enumerate(pictures):
        members = {"0.jpg": picture, "0.json": b"{}", "0.txt": f"café {shard}".encode()}
        write_tar(tmp_path / f"0000{shard}.tar", members)
    (tmp_path / "00000_stats.json").write_text("{}")
    found = [(r.id, r.frames, r.captions) for r in prepare("webdataset", tmp_path)["train"]]
    assert found == [(f"0000{n}/0", (pictures[n],), (f"café {n}",)) for n in range(2)]


def sample(key, caption):
    return {f"{key}.png": encoded(noise_picture(list(caption))), f"{key}.txt": caption}


def test_shards_named_by_split(prepare, tmp_path):
    (tmp_path / "s/test").mkdir(parents=True)
    for name in ("set-train-0000", "set-train-0001", "set-validation-0000", "test/0", "contest"):
        write_tar(tmp_path / f"s/{name}.tar", sample(0, name.encode()))
    assert "no split: 1, the first being contest.tar" in prepare("webdataset", tmp_path / "s")
    splits = prepare("webdataset", tmp_path / "s", "--split=train")
    assert {name: len(each) for name, each in splits.items()} == {"train": 3, "val": 1, "test": 1}
    (tmp_path / "s/contest.tar").unlink()
    assert list(prepare("webdataset", tmp_path / "s", "--split=test", "--overwrite")) == ["test"]


def test_tars_that_are_left_out_are_named(vlmo, prepare, tmp_path):
    (tmp_path / "s/old").mkdir(parents=True)
    for name in ("0", "old/0"):
        write_tar(tmp_path / f"s/{name}.tar", sample(0, name.encode()))
    (tmp_path / "s/0.tar.gz").touch()
    _, printed = vlmo("prepare", "webdataset", tmp_path / "s", "--name=a", f"--data_dir={tmp_path}")
    assert "above them: 'old/0.tar'" in printed
    (tmp_path / "s/1.tgz").touch()
    assert "1.tgz is compressed" in prepare("webdataset", tmp_path / "s")


@pytest.mark.parametrize("kind", ["png", "mp4", "text"])
def test_holdout_is_blind_to_a_tars_name_and_to_the_order_of_lines(kind, prepare, tmp_path):
    texts, results = [b"%d" % number for number in range(8)], []
    for name in ("a", "b"):
        texts.reverse()
        samples = [sample(key, text) for key, text in enumerate(texts)]
        for key, text in enumerate(texts if kind == "mp4" else ()):
            video = write_video(tmp_path / "v.mp4", range(int(text) + 1))
            samples[key][f"{key}.mp4"] = video.read_bytes()
        write_tar(tar := tmp_path / f"{name}.tar", *samples)
        (lines := tmp_path / f"{name}.txt").write_bytes(b"\n".join(texts))
        source = ("text", lines) if kind == "text" else ("webdataset", tar)
        splits = prepare(*source, "--holdout=test:0.5", "--overwrite")
        results.append({record.captions for record in splits["test"]})
    assert results[0] == results[1] and 0 < len(results[0]) < 8


def test_repeated_keys_and_joined_tars_lose_nothing(prepare, tmp_path):
    write_tar(path := tmp_path / "a.tar", sample(0, b"a"), sample(0, b"b"))
    write_tar(other := tmp_path / "b.tar", sample(0, b"c"), sample("v1.2", b"d"))
    path.write_bytes(path.read_bytes() + other.read_bytes())
    records = prepare("webdataset", path)["train"]
    assert [record.id for record in records] == ["a/0", "a/0#2", "a/0#3", "a/v1.2"]
    for record, caption in zip(records, "abcd", strict=True):
        assert record.captions == (caption,)
        assert record.frames == (sample(0, caption.encode())["0.png"],)


@pytest.mark.parametrize("damage", [b"x", bytes(512)])
def test_a_bad_header_inside_a_tar_is_refused(damage, prepare, tmp_path):
    write_tar(path := tmp_path / "a.tar", *(sample(n, b"a") for n in range(3)))
    content = path.read_bytes()
    at = content.index(b"1.png")
    path.write_bytes(content[:at] + damage + content[at + len(damage) :])
    assert "a.tar is not a whole, uncompressed tar" in prepare("webdataset", path)


def test_every_member_of_a_tar_is_stored_or_counted(vlmo, tmp_path):
    picture = encoded(noise_picture())
    members = {"0.png": picture, "0.seg.png": picture, "0.json": b'{"caption": "a"}', "1.txt": b"b"}
    write_tar(path := tmp_path / "a.tar", members | {"1.cls": b"7", "._0.png": b""})
    with tarfile.open(path, "a") as archive:
        link = tarfile.TarInfo("1.png")
        link.type, link.linkname = tarfile.LNKTYPE, "0.png"
        archive.addfile(link)
    _, printed = vlmo("prepare", "webdataset", path, "--name=a", f"--data_dir={tmp_path}")
    assert "no record holds: 1 hidden, 1 .seg.png, 1 .cls." in printed
    records = Dataset("a", str(tmp_path))["train"]
    assert [(r.frames, r.captions) for r in records] == [((picture,), (text,)) for text in "ab"]


def test_a_broken_sample_of_a_tar_is_skipped_and_listed(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(webdataset, "MAX_FILE_BYTES", 5000)
    picture = encoded(noise_picture(), "JPEG")
    members = {"0.jpg": picture, "0.txt": "a".encode("utf-8-sig"), "1.txt": b"b"}
    members |= {"2.jpg": picture, "2.txt": b"caf\xe9", "3.jpg": picture + bytes(5000)}
    write_tar(tmp_path / "a.tar", members)
    assert [r.captions for r in prepare("webdataset", tmp_path)["train"]] == [("a",)]
    listed = next(tmp_path.glob("datasets/*/*/skipped.jsonl")).read_text()
    for words in ("a.tar, 1: It has no picture", "2: Its caption is not", "3: It is over the"):
        assert words in listed


def test_coco_files_with_no_year_and_a_caption_with_no_image(prepare, put, tmp_path):
    put("train.jpg", "val.jpg")
    for split in ("train", "val"):
        captions = [{"image_id": "1", "caption": split}, {"image_id": 2, "caption": "lost"}]
        content = {"images": [{"id": 1, "file_name": f"{split}.jpg"}], "annotations": captions}
        (tmp_path / f"captions_{split}.json").write_text(json.dumps(content))
    assert "captions_val.json, image 2: It has captions" in prepare("coco", tmp_path)
    splits = prepare("coco", tmp_path, "--skip_broken")
    assert all(records[0].captions == (name,) for name, records in splits.items())
    assert len(splits) == 2


@pytest.mark.parametrize("row", ["1\t1\tanother\ta.jpg", "1\t2\tanother\tb.jpg"])
def test_a_pair_list_that_repeats_an_id(row, prepare, tmp_path):
    (tmp_path / "l.txt").write_text(f"1\t1\tone\ta.jpg\n{row}")
    assert "row 2 repeats an id" in prepare("pair_list", tmp_path / "l.txt")


def test_an_empty_statement_is_broken(prepare, put, tmp_path):
    put("dev/a-img0.png", "dev/a-img1.png")
    (tmp_path / "dev.json").write_text('{"identifier": "a-0", "sentence": "", "label": "True"}')
    assert "dev.json, row 1: Its statement is empty" in prepare("nlvr2", tmp_path)


@pytest.mark.parametrize("length", [0, 700, 1024, 1100, 2048])
def test_a_cut_tar_is_refused(length, prepare, tmp_path):
    write_tar(path := tmp_path / "a.tar", {"0.jpg": b"x" * 500, "0.txt": b"a", "1.jpg": b"x"})
    path.write_bytes(path.read_bytes()[:length])
    assert "a.tar is not a whole" in prepare("webdataset", path)


def test_an_image_folder_and_plain_text(prepare, put, tmp_path):
    put("p/a.JPG", "p/deep/b.png", "p/._a.jpg", "p/.thumbnails/a.png")
    (tmp_path / "p/notes.txt").write_text("one line\n\n  another \n")
    found = [(r.id, len(r.frames), r.captions) for r in prepare("images", tmp_path / "p")["train"]]
    assert found == [("a.JPG", 1, ()), ("deep/b.png", 1, ())]
    texts = prepare("text", tmp_path / "p", "--overwrite")["train"]
    assert [(r.frames, r.captions) for r in texts] == [((), ("one line",)), ((), ("another",))]


@pytest.mark.parametrize("name", ["scenes", "scenes_hard"])
def test_scenes_are_seeded_and_no_scene_is_in_two_splits(name):
    examples = list(RENDERED[name](0))
    assert len({frozenset(e.captions[0].split(" and ")) for e in examples}) == len(examples) == 6000
    again, other = next(RENDERED[name](0)), next(RENDERED[name](1))
    assert examples[0].pictures[0]() == again.pictures[0]() != other.pictures[0]()


def test_a_scene_shows_what_its_caption_says():
    for example, _ in zip(RENDERED["scenes"](0), range(30), strict=False):
        picture = open_picture(example.pictures[0]())
        for phrase in example.captions[0].split(" and "):
            _, colour, form, _, place = phrase.split(" ", 4)
            assert picture.getpixel([int(64 * c) for c in PLACES[place]]) == COLOURS[colour]
            assert (f"what shape is at {place}?", form) in [q[1:3] for q in example.questions]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([b"a\nb\nc\nd\ne", b"f\r\ng\r\n", b"h"], [tuple("abcde"), ("f", "g"), ("h",)]),
        ([b"a\nb\nc\nd\ne"], [tuple("abcde")]),
        ([b"a\nb\nc", b"d\n", b"e\n"], [("a\nb\nc",), ("d",), ("e",)]),
        ([b"a\nb"], [("a\nb",)]),
        ([b"a\n\nb", b"c\n\nd"], [("a\n\nb",), ("c\n\nd",)]),
    ],
)
def test_a_line_is_a_caption_only_if_most_texts_are_lists(texts, expected, prepare, tmp_path):
    write_tar(path := tmp_path / "a.tar", *(sample(key, text) for key, text in enumerate(texts)))
    assert [record.captions for record in prepare("webdataset", path)["train"]] == expected


@pytest.mark.parametrize(
    ("first", "resumes"), [("5.png", None), ("5.txt", None), ("5.png", "7.png"), ("5.txt", "6.png")]
)
def test_zeros_in_place_of_members_are_refused(first, resumes, prepare, tmp_path):
    write_tar(path := tmp_path / "a.tar", *(sample(key, b"a") for key in range(20)))
    with tarfile.open(path) as archive:
        start = archive.getmember(first).offset
        stop = archive.getmember(resumes).offset if resumes else path.stat().st_size
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(stop - start) + content[stop:])
    assert f"incomplete or cannot be read from byte {start:,}" in prepare("webdataset", path)


@pytest.mark.parametrize("record", [512, 10240, 2**18])
def test_whole_tars_of_any_padding_may_be_joined(record, prepare, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tarfile, "RECORDSIZE", record)
        write_tar(path := tmp_path / "a.tar", sample(0, b"a"))
    path.write_bytes(path.read_bytes() * 2)
    assert len(prepare("webdataset", path)["train"]) == 2
