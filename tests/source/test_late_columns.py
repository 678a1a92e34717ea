"""Columns that first appear in a later chunk or file, or that some files lack."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from tests.helpers.checks import batches, lists, real
from tokdata import CausalLM, Chat, TokenizingDataset, TokenizingStream, WordLabels
from tokdata.cli import app
from tokdata.loading.streaming import iterables
from tokdata.source.files import limits

LAYOUTS = ["one file", "two files", "parquet", "arrow"]
WAYS_TO_READ = [(way, layout) for way in ("dataset", "mapped", "stream") for layout in LAYOUTS]
WAYS_TO_READ.append(("stream", "iterable"))
COUNT = 6


def write(folder, layout, groups):
    """A source that holds each group of rows in turn."""
    if layout == "iterable":
        return lambda: (row for group in groups for row in group)
    if layout == "one file":
        groups = [[row for group in groups for row in group]]
    for number, rows in enumerate(groups):
        if layout == "parquet":
            pyarrow.parquet.write_table(pa.Table.from_pylist(rows), folder / f"{number}.parquet")
        elif layout == "arrow":
            table = pa.Table.from_pylist(rows)
            with pa.ipc.new_file(folder / f"{number}.arrow", table.schema) as writer:
                writer.write_table(table)
        else:
            (folder / f"{number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder / "[0-9].*")


@pytest.fixture(params=WAYS_TO_READ, ids=", ".join)
def read(request, tmp_path, monkeypatch, small_chunks):
    """A function that writes COUNT copies of each row that it is given, and reads them all back as one batch."""
    way, layout = request.param
    monkeypatch.setattr(iterables, "_ROWS_AT_ONCE", 4)
    if way == "mapped":
        monkeypatch.setattr(limits, "MAPPED_FROM", 0)

    def read(*rows, **options):
        source = write(tmp_path, layout, [[row] * COUNT for row in rows])
        entry_point = TokenizingStream if way == "stream" else TokenizingDataset
        (batch,) = batches(entry_point(source, "wordlevel", **options), 99)
        return batch

    return read


def each(*values):
    """COUNT copies of each value, as `read` makes of each row."""
    return [value for value in values for _ in range(COUNT)]


def test_a_kept_column(read):
    batch = read({"text": "a"}, {"text": "b", "note": "007"}, {"text": "a"}, keep="note")
    assert (real(batch), batch.extras["note"]) == (each([5], [6], [5]), each(None, "007", None))


def test_a_name_that_no_row_has(read):
    with pytest.raises(ValueError, match="keep='nose' is not a column"):
        read({"text": "a"}, {"text": "b", "note": "x"}, keep="nose")


@pytest.mark.parametrize("label", [1, [0.0, 1.0]])
def test_named_labels(read, label):
    rows = {"text": "a"}, {"text": "b", "y": label}, {"text": "a"}
    assert lists(read(*rows, labels="y", on_missing="skip"))["labels"] == each(label)
    with pytest.raises(ValueError, match=r"Row 0\b.* has a missing label"):
        read(*rows, labels="y")


def test_gaps_take_the_type_of_later_labels(read):
    assert lists(read({"text": "a"}, {"text": "b", "y": 1}, labels="y", on_missing="keep"))["labels"] == each(-100, 1)
    matrix = read({"text": "a"}, {"text": "b", "y": [0.0, 1.0]}, labels="y", on_missing="keep")["labels"]
    assert matrix.nan_to_num(-1).tolist() == each([-1, -1], [0, 1])


def test_tools(read):
    template = "{% if tools %}ab {% endif %}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    plain = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}
    batch = read(plain, plain | {"tools": [{"name": "f"}]}, plain, task=Chat(), chat_template=template)
    assert real(batch) == each([5, 1, 6, 1], [7, 5, 1, 6, 1], [5, 1, 6, 1])


def test_a_tasks_column(read):
    batch = read({"words": ["a"]}, {"words": ["b"], "tags": [2]}, task=WordLabels("tags"), on_missing="keep")
    assert lists(batch)["labels"] == each([-100], [2])


BARE = {"input_ids": [5, 6]}
PADDED = {"input_ids": [7, 0], "attention_mask": [1, 0]}
FULL = {"input_ids": [6, 7], "attention_mask": [1, 1], "token_type_ids": [0, 1], "labels": [-100, 7]}


def test_masks_and_segments(read):
    batch = lists(read(BARE, PADDED | {"token_type_ids": [1, 0]}, BARE))
    assert batch["attention_mask"] == each([1, 1], [1, 0], [1, 1])
    assert batch["token_type_ids"] == each([0, 0], [1, 0], [0, 0])


def test_stored_labels_are_used_where_there_are_any(read):
    assert lists(read(BARE, FULL, PADDED, task=CausalLM()))["labels"] == each([5, 6], [-100, 7], [7, -100])
    assert lists(read(FULL, BARE, PADDED, task=CausalLM()))["labels"] == each([-100, 7], [5, 6], [7, -100])


def test_rows_without_token_labels_go_by_on_missing(read):
    assert lists(read(BARE, FULL, labels="labels", on_missing="keep"))["labels"] == each([-100, -100], [-100, 7])
    assert lists(read(FULL, BARE, on_missing="skip"))["labels"] == each([-100, 7])
    with pytest.raises(ValueError, match="has a missing label"):
        read(FULL, BARE)


def test_late_labels_that_nobody_named_are_not_dropped(read):
    with pytest.raises(ValueError, match=r"missing label|Pass labels='label'"):
        read(BARE, BARE | {"label": 1})


@pytest.mark.parametrize("entry_point", [TokenizingDataset, TokenizingStream])
def test_text_may_start_late_but_no_file_may_lack_it(entry_point, tmp_path, small_chunks):
    groups = [[{"body": "a"}] * 20, [{"text": "b"}]]
    assert len(list(entry_point(write(tmp_path, "one file", groups), "wordlevel", text="text", on_missing="skip"))) == 1
    for order in (groups, groups[::-1]):
        with pytest.raises(ValueError, match=r"\.jsonl has no column 'text'"):
            list(entry_point(write(tmp_path, "two files", order), "wordlevel", text="text", on_missing="skip"))


@pytest.mark.parametrize("entry_point", [TokenizingDataset, TokenizingStream])
def test_late_columns_bring_their_classes_and_their_formats_types(entry_point, tmp_path):
    (tmp_path / "0.csv").write_text("text,n\na,1\n")
    labelled = datasets.Dataset.from_dict({"text": ["b"], "y": [1]})
    labelled.cast_column("y", datasets.ClassLabel(names=["no", "yes"])).to_parquet(tmp_path / "1.parquet")
    data = entry_point(str(tmp_path / "*"), "wordlevel", labels="y", keep="n", on_missing="keep")
    (batch,) = batches(data)
    assert (data.classes, lists(batch)["labels"], batch.extras["n"]) == (["no", "yes"], [-100, 1], [1, None])


def test_a_search_ends_at_its_limit(tmp_path, monkeypatch, small_chunks):
    monkeypatch.setattr(limits, "SEARCHED_BYTES", 200)
    monkeypatch.setattr(limits, "SEARCHED_ROWS", 2000)
    with pytest.raises(ValueError, match=r"'y' is not a column.* first 200 bytes"):
        TokenizingStream(write(tmp_path, "one file", [[{"text": "a"}] * 99]), "wordlevel", keep="y")
    with pytest.raises(ValueError, match=r"'y' is not a column.* first 2,000 rows"):
        list(TokenizingStream(iter(lambda: {"text": "a"}, None), "wordlevel", keep="y"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_encode(layout, tmp_path, small_chunks):
    rows = [{"text": "a", "n": None}, {"text": "b", "y": 1, "n": 2, "meta": {"k": "v"}}, {"text": "a"}]
    source = write(tmp_path, layout, [[row] * COUNT for row in rows])
    out = str(tmp_path / "out")
    options = ["--labels", "y", "--keep", "n", "--keep", "meta", "--on-missing", "keep", "--out", out]
    result = CliRunner().invoke(app, ["encode", "wordlevel", source, *options])
    assert result.exit_code == 0, result.output
    stored = pyarrow.parquet.read_table(out).to_pydict()
    assert (stored["labels"], stored["n"]) == (each(-100, 1, -100), each(None, 2, None))
    assert stored["meta"] == each(None, {"k": "v"}, None)
