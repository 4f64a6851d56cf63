import io
import itertools
import json
import pickle
import shutil
import tarfile

import numpy as np
import pytest

from tests.helpers import REAL_DATA, frame_numbers, needs_real_data, write_video
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.record import Detection

FORMATS = REAL_DATA / "formats"


@pytest.fixture
def clips(tmp_path):
    widths = itertools.count(32, 2)  # so that no clip is a copy of one in another split

    def write(*names):
        for name in names:
            write_video(tmp_path / name, range(2), size=(next(widths), 24))

    return write


def shown(record):
    return frame_numbers(map(open_picture, record.frames))


def captions(splits):
    return {name: {r.id: r.captions for r in records} for name, records in splits.items()}


def test_a_table_of_pictures_clips_and_parts_of_clips(prepare, put, tmp_path):
    put("a.jpg")
    write_video(tmp_path / "b.mp4", range(36))
    rows = ["File;Caption;Start;End", "a.jpg;still;;", "b.mp4;all;;", "b.mp4;part;1,0;0:02"]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    still, whole, part = prepare("table", tmp_path / "t.csv", "--max_frames=2")["train"]
    assert len(still.frames) == 1 and shown(whole) == [9, 27] and shown(part) == [12, 17]
    assert part.id == "b.mp4#t=1,2"


@pytest.mark.parametrize(("times", "cause"), [("2,1", "after its start"), ("soon,", "h:mm:ss")])
def test_wrong_times_name_the_row(times, cause, prepare, clips, tmp_path):
    clips("b.mp4")
    (tmp_path / "t.csv").write_text(f"file,caption,start,end\nb.mp4,x,{times}")
    message = prepare("table", tmp_path / "t.csv")
    assert "row 2" in message and cause in message


@pytest.mark.parametrize("headers", ["Start (s),End (s)", "start,duration", "start_frame,x"])
def test_a_column_that_may_be_a_time_is_not_ignored(headers, prepare, clips, tmp_path):
    clips("b.mp4")
    (tmp_path / "t.csv").write_text(f"file,caption,{headers}\nb.mp4,x,0,1")
    assert "may cut the video" in prepare("table", tmp_path / "t.csv")


def write_instances(path, tag, images, box=1):
    """A COCO file of square pictures, each a (name, side), with one object in the first."""
    content = {
        "categories": [{"id": 0, "name": tag}],
        "images": [
            {"id": id, "file_name": name, "width": side, "height": side}
            for id, (name, side) in enumerate(images)
        ],
        "annotations": [{"image_id": 0, "category_id": 0, "bbox": [0, 0, box, box]}],
    }
    path.write_text(json.dumps(content))


def test_objects_go_to_the_picture_in_their_own_folder(prepare, put, tmp_path):
    put("train/1.jpg", "val/1.jpg")
    (tmp_path / "t.csv").write_text("file,caption,split\ntrain/1.jpg,a,train\nval/1.jpg,b,val")
    for split in ("train", "val"):
        write_instances(tmp_path / f"instances_{split}.json", split, [("1.jpg", 2)])
    splits = prepare("table", tmp_path / "t.csv", f"--objects_from={tmp_path}")
    assert [record.objects[0].tag for (record,) in splits.values()] == list(splits)


@pytest.mark.parametrize(
    ("images", "box", "cause"),
    [
        ([("2.jpg", 2)], 1, "names none of the files"),
        ([("1.jpg", 2), ("1.jpg", 2)], 1, "the same file name"),
        ([("a/1.jpg", 2), ("b/1.jpg", 2)], 1, "Keep one"),
        ([("1.jpg", 0)], 1, "size is (0, 0)"),
        ([("1.jpg", 2)], -1, "has the corners"),
    ],
)
def test_objects_that_fit_no_one_picture(images, box, cause, prepare, put, tmp_path):
    put("photos/1.jpg")
    write_instances(tmp_path / "instances_x.json", "dog", images, box)
    assert cause in prepare("images", tmp_path / "photos", f"--objects_from={tmp_path}")


def test_webdataset(prepare, tmp_path):
    files = {"0.mp4": write_video(tmp_path / "b.mp4", range(3)).read_bytes(), "0.txt": b"grey"}
    with tarfile.open(tmp_path / "0.tar", "w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    (record,) = prepare("webdataset", tmp_path / "0.tar")["train"]
    assert shown(record) == [0, 1, 2] and record.captions == ("grey",)


@needs_real_data
def test_msrvtts_lists_decide(prepare, clips, tmp_path):
    source = FORMATS / "video/msrvtt"
    ids = [id for path in source.glob("*_full.txt") for id in path.read_text().split()]
    clips(*(f"videos/{id}.mp4" for id in ids))

    def cut(protocol):
        flags = f"--protocol={protocol}", f"--media={tmp_path}", "--overwrite"
        return captions(prepare("msrvtt", source, *flags))

    nine, seven, full = map(cut, ("9k", "7k", "full"))
    assert (len(nine["train"]), len(seven["train"]), len(nine["test"])) == (7, 6, 5)
    assert "video7010" in nine["train"] and "video7010" in full["test"]
    assert nine["test"] == seven["test"] and set(map(len, nine["test"].values())) == {1}
    assert {len(each) for split in full.values() for each in split.values()} == {20}


def test_msrvtt_as_frozen_in_time_lays_it_out(prepare, clips, tmp_path):
    clips("videos/all/video0.mp4", "videos/all/video1.mp4")
    lists = tmp_path / "high-quality/structured-symlinks"
    lists.mkdir(parents=True)
    (tmp_path / "annotation").mkdir()
    sentences = [{"image_id": f"video{n % 2}", "caption": str(n)} for n in range(4)]
    (tmp_path / "annotation/MSR_VTT.json").write_text(json.dumps({"annotations": sentences}))
    (lists / "train_list_jsfusion.txt").write_text("video0\n")
    (lists / "val_list_jsfusion.txt").write_text("video1\n")
    (lists / "jsfusion_val_caption_idx.pkl").write_bytes(pickle.dumps({"video1": np.int64(1)}))
    expected = {"train": {"video0": ("0", "2")}, "test": {"video1": ("3",)}}
    assert captions(prepare("msrvtt", tmp_path)) == expected
    every = prepare("msrvtt", tmp_path, "--protocol=all_captions", "--overwrite")
    assert captions(every) == expected | {"test": {"video1": ("1", "3")}}


@needs_real_data
def test_msvd_from_json_or_from_word_lists(prepare, clips, tmp_path):
    shutil.copytree(FORMATS / "video/msvd", tmp_path, dirs_exist_ok=True)
    given = json.loads((tmp_path / "captions_msvd.json").read_text())
    clips(*(f"YouTubeClips/{id}.avi" for id in given))
    found = captions(prepare("msvd", tmp_path))
    assert list(map(len, found.values())) == [4, 3, 3]
    assert all(list(each) == given[id] for split in found.values() for id, each in split.items())
    words = {id: [caption.split(" ") for caption in each] for id, each in given.items()}
    (tmp_path / "raw-captions.pkl").write_bytes(pickle.dumps(words))
    (tmp_path / "captions_msvd.json").unlink()
    assert captions(prepare("msvd", tmp_path, "--overwrite")) == found


@needs_real_data
def test_didemo_gives_paragraphs(prepare, clips, tmp_path):
    source = FORMATS / "video/didemo"
    given = {s: json.loads((source / f"{s}_data.json").read_text()) for s in ("val", "test")}
    clips(*{f"{each['video']}.mp4" for split in given.values() for each in split})
    for split, videos in captions(prepare("didemo", source, f"--media={tmp_path}")).items():
        assert len(videos) == 4
        for name, (paragraph,) in videos.items():
            parts = [each["description"] for each in given[split] if each["video"] == name]
            assert paragraph.split() == " ".join(parts).split()


def test_didemo_is_cut_at_30_seconds(prepare, tmp_path):
    write_video(tmp_path / "a.mp4", range(0, 800, 20))  # a frame every 2 s
    (tmp_path / "test_data.json").write_text('[{"video": "a.mp4", "description": "grey"}]')
    (cut,) = prepare("didemo", tmp_path, "--max_frames=3")["test"]
    (whole,) = prepare("didemo", tmp_path, "--max_frames=3", "--protocol=whole", "--overwrite")[
        "test"
    ]
    assert shown(cut) == [2, 7, 12] and shown(whole)[-1] > 30


def test_msvd_from_lines(prepare, clips, tmp_path):
    for split in ("train", "val", "test"):
        clips(f"YouTubeClips/{split}_1.avi")
        (tmp_path / f"{split}_list.txt").write_text(f"{split}_1\n")
    lines = tmp_path / "AllVideoDescriptions.txt"
    lines.write_text("train_1 a dog runs\nval_1 a cat\ntrain_1 it is fast\n")
    assert "lists test_1" in prepare("msvd", tmp_path)
    lines.write_text(lines.read_text() + "test_1 rain\n")
    assert captions(prepare("msvd", tmp_path))["train"] == {"train_1": ("a dog runs", "it is fast")}


def test_lsmdc(prepare, clips, tmp_path):
    id = "0001_Film_00.00.51.926-00.00.54.129"
    clips(f"0001_Film/{id}.avi")
    lines = [f"{id}\t0\t1\t0\t1\t{text}" for text in ('"Hi", he says.', "He nods.")]
    (tmp_path / "LSMDC16_challenge_1000_publictect.csv").write_text("\n".join(lines))
    assert captions(prepare("lsmdc", tmp_path)) == {"test": {id: ('"Hi", he says.', "He nods.")}}


def test_webvid_with_the_authors_object_files(prepare, tmp_path):
    write_video(tmp_path / "videos/000001_000050/007.mp4", range(16))
    rows = "videoid,name,page_dir\n007,a dog,000001_000050\n8,,000001_000050\n"
    (tmp_path / "results_2M_val.csv").write_text(rows)
    (folder := tmp_path / "objects/val/000001_000050/007").mkdir(parents=True)
    (tmp_path / "objects/objects_vocab.txt").write_text("cat\nHot Dog,hotdog\n")
    info = {"objects_id": np.array([1]), "objects_conf": np.float32([0.5])}
    info |= {"image_w": 200, "image_h": 100}
    np.savez(folder / "3.npz", bbox=np.float32([[50, 50, 100, 100]]), info=info)
    flags = "webvid", tmp_path, f"--objects_from={tmp_path}/objects", "--overwrite"
    (record,) = prepare(*flags)["val"]
    assert (record.id, record.captions) == ("007", ("a dog",))
    assert record.objects == (Detection(6, "hot dog", (0.25, 0.5, 0.5, 1), 0.5),)

    np.savez(folder / "3.npz", bbox=np.zeros((1, 4)), info=info | {"code": shutil.rmtree})
    assert "asks to run shutil.rmtree" in prepare(*flags)
    np.savez(folder / "3.npz", bbox=np.zeros((1, 4)), info=info | {"objects_id": np.array([2])})
    assert "has class 2" in prepare(*flags)
    (tmp_path / "objects/objects_vocab.txt").unlink()
    assert "Put objects_vocab.txt" in prepare(*flags)


@needs_real_data
def test_coco_instances(prepare, put, tmp_path):
    file = FORMATS / "coco/instances_val2017.json"
    given = json.loads(file.read_text())
    put(*(f"photos/{image['file_name']}" for image in given["images"]))
    records = prepare("images", tmp_path / "photos", f"--objects_from={file}")["train"]
    single = [each for each in given["annotations"] if not each["iscrowd"]]
    assert sum(len(record.objects) for record in records) == len(single)
    image = next(each for each in given["images"] if each["id"] == single[0]["image_id"])
    tag = next(
        each["name"] for each in given["categories"] if each["id"] == single[0]["category_id"]
    )
    first = next(r for r in records if r.id == image["file_name"]).objects[0]
    x0, y0, x1, y1 = np.multiply(first.box, [image["width"], image["height"]] * 2)
    assert first.tag == tag and [x0, y0, x1 - x0, y1 - y0] == pytest.approx(
        single[0]["bbox"], abs=0.01
    )
