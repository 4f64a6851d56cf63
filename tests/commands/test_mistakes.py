import pytest

import vlmo_jax
from tests.helpers import noise_picture, toy_config

TRAIN = "train --config=demo --config.dataset=toy --workdir={tmp}/run --data_dir={data} "
FINETUNE = TRAIN.replace("demo", "finetune") + "--config.init_from={run} "
EVAL = "eval --checkpoint={run} --dataset=toy --data_dir={data} "
ONLY = "--config.loss.itc=0 --config.loss.itm=0 --config.loss.mlm=0 "
PREPARE = "prepare scenes --data_dir={tmp} "


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("trian", "Did you mean 'train'"),
        ("train --config=demo", "--workdir is required"),
        ("train --config=dem --workdir=x", "Did you mean 'demo'"),
        ("train --config=nowhere/x.py --workdir=x", "Unknown config 'nowhere/x.py'"),
        ("train --config=demo:big --workdir=x", "demo has no presets"),
        ("train --config=vlmo_pretrain:huge --workdir=x", "Unknown preset 'huge'"),
        (TRAIN + "--config.batchsize=4", "Did you mean 'batch_size'"),
        (TRAIN + "--config.model.widht=4", "Did you mean 'model.width'"),
        (TRAIN + "--config.steps=many", "config.steps=many"),
        (TRAIN + "--config.log_every=0", "log_every must be at least 1"),
        (TRAIN + "--config.dataset=nope", "No dataset 'nope'"),
        (TRAIN + "--config.image_size=30", "Try 24"),
        (TRAIN + "--config.model.heads=5", "multiple of model.heads"),
        (TRAIN + "--config.loss.itc=0", "Set loss.itc above 0"),
        (TRAIN + "--config.dataset=toy_text", "No dataset feeds loss.itc"),
        (TRAIN + "--config.optimizer.freeze=('typo',)", "'typo' matches no parameter"),
        (TRAIN + "--config.init_from={tmp}/absent.pt", "absent.pt' does not exist"),
        ("eval --checkpoint={tmp} --dataset=toy --data_dir={data}", "has no config.json"),
        ("eval --checkpoint=x --dataset=toy --split=tset --data_dir={data}", "Did you mean 'test'"),
        ("eval --checkpoint=x --dataset=toy --ouput=x", "Did you mean 'output'"),
        ("prepare tabel x --name=a", "Did you mean 'table'"),
        ("prepare table {tmp}/absent.csv --name=a", "absent.csv does not exist"),
        ("prepare scenes --name=My-Data --data_dir={tmp}", "cannot name a dataset"),
        ("prepare scenes --holdout=val:10", "shares that sum to under 1"),
        ("prepare text {data} --name=a --seed=1", "--seed does not apply"),
        (TRAIN + "--config.negatives.group=1", "has no negatives"),
        (TRAIN + "--config.optimizer.freeze=('attention',)", "frozen at its random start"),
        (TRAIN + "--config.loss.ftc=1", "Set scene_text.layers"),
        (TRAIN + "--config.scene_text.layers=1", "image token cannot see scene text"),
        ("annotate toy", "one of --ocr and --objects"),
        ("annotate toy_text --ocr --data_dir={data}", "holds no pictures"),
        (TRAIN + "--config.accumulation=5", "must divide the 32 rows"),
        (TRAIN + "--config.sharding=fsdp", "Unknown sharding"),
        (TRAIN + "--config.shard_group=2", "applies to sharding=hybrid"),
        (TRAIN + "--profile=9", "as in 10:15"),
        ("plan --config=demo --topology=v5e:8", "Cannot read 'v5e:8'"),
        ("export x --out=gs://ours/x", "Name a place on a disk"),
        ("export --out=x", "Name the checkpoint"),
        ("export x y --out=z", "Unexpected argument 'y'"),
        ("export {data}:best --out={tmp}/out", "has no best step"),
        (TRAIN + "--config.steps=0", "has no length"),
        (TRAIN + ONLY, "Every loss weight is 0"),
        (TRAIN + ONLY + "--config.loss.tag=1", "adds to the matching loss"),
        (TRAIN + "--config.objects.tags=after_caption", "Set loss.tag above 0"),
        (TRAIN + "--config.objects.visual=anchor", "need objects"),
        (TRAIN + "--config.loss.nlvr2=1", "each train alone"),
        (TRAIN + "--config.batch_size=1", "needs negatives"),
        (TRAIN + "--config.dtype=float8", "Unknown dtype"),
        (TRAIN + "--config.model.vl_layers=99", "vl_layers must be at most"),
        (TRAIN + "--config.video.layers=99", "video.layers must be at most"),
        (TRAIN + "--config.scene_text.layers=99", "scene_text.layers must be at most"),
        (TRAIN + ONLY + "--config.loss.vqa=1 --config.video.layers=1", "reads a whole clip"),
        (TRAIN + ONLY + "--config.loss.vqa=1 --config.scene_text.layers=1", "read scene text"),
        (TRAIN + ONLY + "--config.loss.vqa=1 --config.answers={tmp}/absent.txt", "absent.txt"),
        (TRAIN + "--config.tokenizer={data}", "has no tokenizer.json"),
        (FINETUNE + "--config.init_from=", "takes its model from a checkpoint"),
        (FINETUNE + "--config.init_text_from={run}", "needs a text tower"),
        (FINETUNE + "--config.model.experts=false", "has experts"),
        (FINETUNE + "--config.optimizer.freeze=('.',)", "Every parameter is frozen"),
        (EVAL + "--beams=2", "does not apply to --task=retrieval"),
        (EVAL + "--picture={tmp}/p.txt", "must name a .png"),
        (EVAL + "--shuffle_ocr", "a dataset with scene text"),
        (EVAL + "--dataset=toy_text", "does not suit retrieval"),
        (EVAL + "--frames=2000", "from 1 to 1024"),
        (PREPARE + "{data}", "takes no SOURCE"),
        (PREPARE + "--holdout=val:0.1", "already has a val split"),
        ("prepare table {data}", "needs a SOURCE and --name"),
        ("prepare text {data} --name=a --data_dir={tmp}", "holds no *.txt"),
        ("prepare msrvtt {data} --name=a --data_dir={tmp}", "holds no"),
        ("prepare msrvtt {data} --name=a --protocol=8k --data_dir={tmp}", "Unknown protocol"),
        ("prepare text {data} --name=a --max_frames=2000 --data_dir={tmp}", "at most 1024"),
        ("prepare images {data} --name=a --ocr_from={run}/checkpoints/6/params/d", "takes .txt"),
        ("annotate toy --ocr --detector_size=256", "apply to --objects"),
        ("annotate toy --objects --detector_size=8", "from 64 to 2048"),
        ("attend {tmp}/absent.jpg --checkpoint={run} --words=a --picture=p.png", "an existing"),
        ("index --out={tmp}/index", "Name the folder"),
        ("serve", "Name the index"),
        ("plan --config=demo --topology=v5e:999x999 --compiler=cpu", "The limit is"),
    ],
)
def test_it_gets_a_message_and_writes_nothing(command, words, vlmo, data_dir, trained, tmp_path):
    places = {"tmp": tmp_path, "data": data_dir, "run": trained}
    code, message = vlmo(*(part.format(**places) for part in command.split()))
    assert code == 1 and words in message, message
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.embed_texts([7]), "must be a string, not int"),
        (lambda model: model.embed_videos([noise_picture(0)]), "must be a path"),
    ],
)
def test_a_wrong_type_is_named(call, words, trained):
    with pytest.raises(vlmo_jax.UserError, match=words):
        call(vlmo_jax.load(trained))


def test_a_config_has_exactly_the_base_configs_keys(data_dir, tmp_path):
    short, long = toy_config(data_dir).unlock(), toy_config(data_dir).unlock()
    del short["seed"]
    long.sed = 1
    for config, words in [(short, "lacks keys"), (long, "Did you mean 'seed'")]:
        with pytest.raises(vlmo_jax.UserError, match=words):
            vlmo_jax.train(config, tmp_path)


@pytest.mark.parametrize(
    ("text", "words"), [("x = 1", "must define get_config"), ("get_config = dict", "must return")]
)
def test_a_file_that_is_no_config(text, words, vlmo, tmp_path):
    (tmp_path / "mine.py").write_text(text)
    code, message = vlmo("train", f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/run")
    assert code == 1 and words in message, message
