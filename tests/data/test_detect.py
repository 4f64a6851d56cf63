import pytest

from tests.helpers import frame_numbers, write_video
from tests.pretrained.test_hub import FIRST, SECOND, hub  # noqa: F401
from vlmo_jax.data.annotating import annotators
from vlmo_jax.pipeline.datasets import Dataset


@pytest.fixture
def annotate(vlmo, tmp_path):
    write_video(tmp_path / "a.mp4", range(16), size=(64, 48))
    write_video(tmp_path / "b.mp4", range(2), size=(48, 64))
    (tmp_path / "t.csv").write_text("file,caption,split\na.mp4,a,train\nb.mp4,b,test")
    vlmo("prepare", "table", tmp_path / "t.csv", "--name=d", f"--data_dir={tmp_path}")
    return lambda *flags: vlmo("annotate", "d", "--objects", f"--data_dir={tmp_path}", *flags)


def objects(tmp_path, split):
    return Dataset("d", str(tmp_path))[split][0].objects


def test_eight_frames_a_clip_through_an_interruption(annotate, tmp_path, monkeypatch):
    seen = []

    def grey(image):
        seen.append(*frame_numbers([image]))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return [(str(seen[-1]), (0, 0, 1, 1), 0.75)]

    monkeypatch.setattr(annotators, "load_detector", lambda *_: grey)
    assert annotate("--split=train")[0] == 130 and not objects(tmp_path, "train")
    assert annotate("--split=train")[0] == 0 and len(seen) == 9 and not objects(tmp_path, "test")
    found = [(each.frame, each.tag) for each in objects(tmp_path, "train")]
    assert found == [(n, str(n)) for n in range(0, 16, 2)]
    assert annotate()[0] == 0 and len(seen) == 11 and len(objects(tmp_path, "test")) == 2


@pytest.mark.parametrize("on_the_hub", [False, True])
def test_a_transformers_detector(on_the_hub, annotate, tmp_path, hub):  # noqa: F811
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.YolosConfig(**sizes, num_detection_tokens=2, id2label={0: "a", 1: "Cat"})
    model, logit = transformers.YolosForObjectDetection(config), torch.logit
    answers = {
        model.class_labels_classifier: torch.tensor([0.1, 0.8, 0.1]).log(),
        model.bbox_predictor: logit(torch.tensor([0.5, 0.25, 0.2, 0.3])),  # centre and size
    }
    for head, answer in answers.items():
        head.layers[-1].weight.data.zero_()
        head.layers[-1].bias.data = answer
    model.save_pretrained(tmp_path / "detector")
    transformers.YolosImageProcessor().save_pretrained(tmp_path / "detector")
    hub.publish(tmp_path / "detector")
    hub.refs = {"main": SECOND, "v2": FIRST}
    name = "google/model@v2" if on_the_hub else tmp_path / "detector"
    code, output = annotate(f"--detector={name}", "--detector_size=64")
    assert code == 0, output
    _, tag, box, score = objects(tmp_path, "test")[0]
    assert tag == "cat" and [*box, score] == pytest.approx([0.4, 0.1, 0.6, 0.4, 0.8], abs=1e-5)
