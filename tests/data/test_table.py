import csv
import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.helpers import REAL_DATA, needs_real_data
from vlmo_jax.data import READERS, Source
from vlmo_jax.pipeline.record import Question

ROWS = [
    {"file": "in/a.jpg", "caption": 'say "hi", 犬', "split": "train"},
    {"file": "007.png", "caption": "NA", "split": "val"},
    {"file": "in/a.jpg", "caption": "007", "split": "train"},
]
EXPECTED = {"train": [("in/a.jpg", ('say "hi", 犬', "007"))], "val": [("007.png", ("NA",))]}
CLEAN = 'file,caption,split\nin/a.jpg,"say ""hi"", 犬",train\n007.png,NA,val\nin/a.jpg,007,train\n'
FORMS = {
    "clean.csv": CLEAN,
    "excel.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "titled.csv": "My photos, 2024\n\n" + CLEAN.replace("007.png", ",,\n\n007.png"),
    "cased.CSV": CLEAN.replace("file,caption", " File , CAPTION").replace(",val", ",Validation"),
    "windows.csv": CLEAN.replace("in/", "in\\"),
    "semicolons.csv": 'n;split;caption;file\n1;;"say ""hi"", 犬";in/a.jpg\n'
    "2;val;NA;007.png\n3;;007;./in/a.jpg",
    "raw.tsv": 'file\tcaption\tsplit\nin/a.jpg\tsay "hi", 犬\n007.png\tNA\tval\nin/a.jpg\t007\t\n',
    "list.json": json.dumps(ROWS, indent=1),
    "rows.jsonl": "\n\n".join(map(json.dumps, ROWS)),
}


@pytest.fixture(autouse=True)
def pictures(put):
    put("in/a.jpg", "007.png")


def captions(splits):
    return {name: [(r.id, r.captions) for r in records] for name, records in splits.items()}


@pytest.mark.parametrize("name", FORMS)
def test_a_table_as_people_save_it(name, prepare, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    splits = prepare("table", tmp_path / name, "--split=train")
    assert captions(splits) == EXPECTED
    assert splits["val"][0].frames == ((tmp_path / "007.png").read_bytes(),)


def test_parquet_with_other_column_names(prepare, tmp_path):
    table = pa.Table.from_pylist(ROWS).rename_columns(["Image Path", "alt", "fold"])
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    flags = "--file_column=image path", "--caption_column=alt", "--split_column=fold"
    assert captions(prepare("table", tmp_path / "t.parquet", *flags)) == EXPECTED


def test_lone_quotes_in_a_tsv_are_characters(prepare, tmp_path):
    (tmp_path / "t.tsv").write_text('file\tcaption\n007.png\t"a\n007.png\tb\n007.png\t12"\n')
    assert prepare("table", tmp_path / "t.tsv")["train"][0].captions == ('"a', "b", '12"')


@pytest.mark.parametrize(
    "text",
    [
        'file,caption\n007.png,"a 12 inch\nin/a.jpg,a 7"\n',
        'caption,file\n"a 12 inch,007.png\na 7",in/a.jpg\n',
        'file,caption\n007,"a 12 inch\nin/a,a 7"\n',
        'caption;n;file\n"a 12 inch;1;007\na 7";2;in/a\n',
    ],
)
def test_a_stray_quote_never_swallows_rows(text, prepare, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert "row 2: a quote swallowed other rows" in prepare("table", tmp_path / "t.csv")


def test_what_pandas_and_cut_emoji_leave_in_json(prepare, tmp_path):
    row = {"file": "007.png", "caption": ["a \ud83d", float("nan")], "split": float("nan")}
    (tmp_path / "captions.jsonl").write_text(json.dumps(row))
    assert captions(prepare("table", tmp_path)) == {"train": [("007.png", ("a ?",))]}


def test_names_in_upper_case(prepare, put, tmp_path):
    put("B.JPG")
    (tmp_path / "TRAIN.CSV").write_text("file,caption\nB,a")
    (tmp_path / "test.csv").write_text("file,caption\n007.png,b")
    expected = {"train": [("B", ("a",))], "test": [("007.png", ("b",))]}
    assert captions(prepare("table", tmp_path)) == expected


def test_a_caption_may_span_lines(prepare, tmp_path):
    (tmp_path / "t.csv").write_text('file,caption\n007.png,"a\nb, c"\n')
    assert prepare("table", tmp_path / "t.csv")["train"][0].captions == ("a\nb, c",)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('["a, b", "\\ud83d\\udc36"]', ("a, b", "🐶")),
        ("""['a', "it's"]""", ("a", "it's")),
        ("['a'\n 'b']", ("a", "b")),
        ('["a", null]', ("a",)),
        ("[u'a', None, nan, np.str_('b')]", ("a", "b")),
        ("('a', 'b')", ("a", "b")),
        ("('sic')", ("('sic')",)),
        ("[]", ()),
        ("[2019]", ("[2019]",)),
        ("['a'] and ['b']", ("['a'] and ['b']",)),
        ("[photo] a dog", ("[photo] a dog",)),
    ],
)
def test_a_list_in_a_cell(cell, expected, prepare, tmp_path):
    with (tmp_path / "t.csv").open("w") as file:
        csv.writer(file).writerows([("file", "caption"), ("007.png", cell)])
    assert prepare("table", tmp_path / "t.csv")["train"][0].captions == expected


@pytest.mark.parametrize("text", ["\n007.png#0\ta, b\t\n007.png#1\tc", '"a, b",007.png\nc,007.png'])
def test_two_columns_need_no_header(text, prepare, tmp_path):
    (tmp_path / "t.txt").write_text(text)
    assert captions(prepare("table", tmp_path / "t.txt")) == {"train": [("007.png", ("a, b", "c"))]}


def test_a_table_with_no_header_and_no_extensions(prepare, put, tmp_path):
    put("My Dog.png")
    (tmp_path / "t.txt").write_text("My Dog#0\ta\nMy Dog#1\tb")
    assert "has no header" in prepare("table", tmp_path / "t.txt")


def test_a_split_in_a_folder_is_read_and_a_table_that_is_left_out_is_named(vlmo, tmp_path):
    (tmp_path / "test").mkdir()
    for name, file in {"train.csv": "007.png", "test/captions.csv": "in/a.jpg"}.items():
        (tmp_path / name).write_text(f"file,caption\n{file},a")
    (tmp_path / "extra.json").write_text('[{"file": "007.png", "caption": "b"}]')
    _, printed = vlmo("prepare", "table", tmp_path, "--name=b", f"--data_dir={tmp_path}/datasets")
    assert "test   1 records" in printed and "'extra.json'" in printed


def test_a_name_that_no_file_can_have_is_skipped(prepare, tmp_path):
    rows = ({"file": name, "caption": "a"} for name in ("\0.png", "\ud83d.png", "007.png"))
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert captions(prepare("table", path, "--skip_broken")) == {"train": [("007.png", ("a",))]}


def test_two_spellings_of_a_path_are_one_picture(prepare, tmp_path):
    (tmp_path / "t.csv").write_text(f"file,caption\n007.png,a\n{tmp_path}/007,b")
    assert captions(prepare("table", tmp_path / "t.csv")) == {"train": [("007.png", ("a", "b"))]}


def test_a_folder_of_tables_in_several_formats(prepare, vlmo, tmp_path):
    (tmp_path / "captions.csv").write_text("file,caption\nin/a.jpg,a")
    (tmp_path / "val2017.json").write_text('{"images": []}')
    (tmp_path / "test.json").write_text(json.dumps([{"file": "007.png", "caption": "b"}], indent=1))
    (tmp_path / "stats.json").write_text("{}")
    (tmp_path / "val.xlsx").write_bytes(b"PK")
    expected = {"train": [("in/a.jpg", ("a",))], "test": [("007.png", ("b",))]}
    assert captions(prepare("table", tmp_path, "--split=train")) == expected
    _, printed = vlmo("prepare", "table", tmp_path, "--name=b", f"--data_dir={tmp_path}/datasets")
    assert printed.count("not read as a table: 'val.xlsx', 'val2017.json'.") == 1


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"path,caption\n007.png,a", ["no column 'file'", "'path'", "--file_column"]),
        (b"file,caption\n007.png,a, b", ["row 2", "3 cells", "quotes"]),
        (b'file,caption\n007.png,a\n007.png,"b\n', ["row 3", "quotes"]),
        (b"file,caption\n007.png,caf\xe9", ["row 2 is not UTF-8"]),
        (b"file,caption\n007.png,a\nb.png,b", ["b.png", "row 3", "--media"]),
        (b"file,caption\n" + b"a dog " * 99 + b",007.png", ["Missing files", "row 2"]),
        (b"file,caption,split,split\n007.png,a,val,test", ["two columns"]),
        (b"file,caption\n,a", ["row 2", "one file"]),
        (b"file,caption,caption\n007.png,a,b", ["two columns"]),
        (b"file,caption,split\n007.png,a,../up", ["'../up' cannot name a split", "row 2"]),
        (b"file,caption\n", ["no examples"]),
        (b"", ["no column"]),
        (b"1,007.png,a\n", ["no header", "'file' and 'caption'"]),
        (b"007.png#0 a dog\n", ["no header", "a comma or a tab"]),
        (b"file,caption\n007.png,\"[{'raw': 'a'}]\"", ["row 2", "is an object"]),
        (b"PK\3\4\x14\0\xff", ["workbook", "CSV"]),
        (b"version https://git-lfs.github.com/spec/v1", ["git lfs pull"]),
        (b"file,caption\nhttps://example.invalid/a.jpg,a", ["row 2", "URL", "img2dataset"]),
        (b"image_url,caption\nhttps://example.invalid/a,a", ["'image_url'", "img2dataset"]),
        (b"a dog\thttps://example.invalid/a.jpg", ["no header", "img2dataset"]),
        ("file,caption".encode("utf-16-le"), ["UTF-8"]),
        pytest.param(b"file,caption\n" + b"\x1b[2J" * 9999 + b",a", ["Missing"], id="long file"),
        pytest.param(b"x" * 9999 + b",y" * 9999, ["no column", "more"], id="long header"),
        pytest.param(b"file,caption,split\n007.png,a," + b"x" * 9999, ["split"], id="long split"),
    ],
)
def test_a_bad_table_gets_its_cause(content, words, prepare, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    message = prepare("table", tmp_path / "t.csv")
    assert all(word in message for word in words), message
    assert len(message) < 1100 and message.strip().isprintable()


def test_questions_with_several_answers(prepare, tmp_path):
    row = {"file": "007", "question": "how many?", "answer": [2, "3", "3"]}
    (tmp_path / "q.jsonl").write_text(json.dumps(row))
    (record,) = prepare("questions", tmp_path / "q.jsonl", "--split=test")["test"]
    assert record.questions == (Question("q.jsonl, row 1", "how many?", "3", ("2", "3", "3")),)


@needs_real_data
def test_daquar(prepare):
    splits = prepare("questions", REAL_DATA / "vqa/daquar")
    sizes = {name: (len(rs), sum(len(r.questions) for r in rs)) for name, rs in splits.items()}
    assert sizes == {"train": (200, 1803), "test": (80, 693)}


@pytest.mark.parametrize("first", ["caption", "Caption 1", "caption0"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_numbered_columns_hold_more_captions(first, suffix, prepare, tmp_path):
    row = {"file": "007.png", first: "a", "caption_2": "b", "caption3": "", "caption_10": "c"}
    (tmp_path / "t.csv").write_text(",".join(row) + "\n" + ",".join(row.values()))
    pyarrow.parquet.write_table(pa.Table.from_pylist([row]), tmp_path / "t.parquet")
    for flags, expected in [
        ([], ("a", "b", "c")),
        (["--columns=caption_2"], ("a", "c")),
        (["--caption_column=caption_2"], ("b",)),
    ]:
        (record,) = prepare("table", tmp_path / f"t.{suffix}", "--overwrite", *flags)["train"]
        assert record.captions == expected


def test_columns_that_may_hold_captions_are_named(vlmo, tmp_path):
    (table := tmp_path / "t.csv").write_text("file,caption,caption_fr,caption_id\n007.png,a,b,1")
    _, printed = vlmo("prepare", "table", table, "--name=b", f"--data_dir={tmp_path}")
    assert printed.count("not read as captions: 'caption_fr'.") == 1


@pytest.mark.parametrize("text", ["file\n007.png\nin/a.jpg", "sku,file\n1,007.png\n2,in/a.jpg"])
def test_only_prepare_needs_a_column_of_captions(text, prepare, tmp_path):
    (table := tmp_path / "t.csv").write_text(text)
    assert "no column 'caption'" in prepare("table", table)
    examples = READERS["table"](Source(table))
    assert [(each.id, each.captions) for each in examples] == [
        ("007.png", [""]),
        ("in/a.jpg", [""]),
    ]
