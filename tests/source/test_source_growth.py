"""Sources that are large in some way. Work and memory are counted, and never timed."""

import gzip
import json
import pickle
import tracemalloc
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.helpers.checks import batches, lists
from tokdata import AnswerSpans, Chat, TokenizingDataset, TokenizingStream, WordLabels
from tokdata.cli import app
from tokdata.source import row_data
from tokdata.source.files import json_arrow, limits
from tokdata.source.files.json_shape import is_compact_in_arrow
from tokdata.source.table import open_table

COUNT = 2000


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path / "cache"))


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


@pytest.fixture
def arrow_sizes(monkeypatch):
    """The bytes in each table that Arrow makes of JSON."""
    sizes = []
    read = pyarrow.json.read_json

    def counted(*arguments):
        table = read(*arguments)
        sizes.append(table.nbytes)
        return table

    monkeypatch.setattr(pyarrow.json, "read_json", counted)
    return sizes


VARYING = {
    "in a column": lambda row: {"votes": {f"user{row}": 1}},
    "in a list": lambda row: {"votes": [{f"user{row}": 1}]},
    "at the top": lambda row: {f"user{row}": 1},
    "by their path": lambda row: {"votes": {str(row % 13): {str(row % 14): {str(row % 15): 1}}}},
    "late": lambda row: {"votes": {f"user{max(row, COUNT // 2)}": 1}},
}


@pytest.mark.parametrize("way", ["dataset", "mapped", "stream"])
@pytest.mark.parametrize("keys", VARYING)
def test_keys_that_vary(keys, way, monkeypatch, arrow_sizes):
    rows = [{"body": "a", "y": row % 2, **VARYING[keys](row)} for row in range(COUNT)]
    size = Path("a.jsonl").write_bytes(lines(rows))
    name = list(rows[-1])[-1]
    if way == "mapped":
        monkeypatch.setattr(limits, "MAPPED_FROM", 0)
    kind = TokenizingStream if way == "stream" else TokenizingDataset
    # The kernels are compiled now, and not while memory is traced.
    batches(kind({"text": ["a"]}, "wordlevel"))
    is_compact_in_arrow(lines(rows))

    tracemalloc.start()
    (batch,) = batches(kind("a.jsonl", "wordlevel", labels="y", keep=name), COUNT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (batch["labels"].tolist(), batch.extras[name]) == ([r["y"] for r in rows], [r.get(name) for r in rows])
    assert max(peak, *arrow_sizes, *(path.stat().st_size for path in Path().glob("cache/*"))) < 150 * size


def test_a_file_without_a_column_whose_keys_vary():
    Path("a.jsonl").write_bytes(lines({"text": "a", "votes": {str(row): 1}} for row in range(COUNT)))
    Path("b.jsonl").write_bytes(lines([{"text": "a"}] * COUNT))
    allocated = pa.total_allocated_bytes()
    items = iter(TokenizingStream(["b.jsonl", "a.jsonl"], "wordlevel", keep="votes"))
    assert next(items).extras["votes"] is None
    assert pa.total_allocated_bytes() - allocated < 2**20


def test_keys_that_vary_only_from_file_to_file():
    for number in range(200):
        Path(f"{number:03}.jsonl").write_bytes(lines([{"text": "a", "votes": {f"user{number}": 1}}]))
    assert TokenizingDataset("*.jsonl", "wordlevel", keep="votes")[7].extras["votes"] == {"user7": 1}


def test_keys_that_vary_do_not_change_how_other_columns_are_read():
    rows = [{"text": "a", "meta": {"x": 0.5} if row else {"y": 1}} for row in range(COUNT)]
    Path("a.jsonl").write_bytes(lines(rows))
    Path("b.jsonl").write_bytes(lines(row | {"votes": {str(number): 1}} for number, row in enumerate(rows)))
    alone, beside = (TokenizingDataset(name, "wordlevel", keep="meta")[0].extras for name in ("a.jsonl", "b.jsonl"))
    assert alone == beside


def test_encode_refuses_to_keep_a_column_for_each_key():
    Path("a.jsonl").write_bytes(lines({"text": "a", "votes": {str(row): 1}} for row in range(COUNT)))
    command = ["encode", "wordlevel", "a.jsonl", "--out", "out"]
    assert "2,000 different keys" in CliRunner().invoke(app, [*command, "--keep", "votes"]).stderr
    assert CliRunner().invoke(app, command).exit_code == 0


VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.0, 0.5, 2**63, "x", "1", "2020-01-01", 'a\\":{']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("pq"), inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=300)
@given(VALUES, VALUES)
def test_going_by_the_first_lines_never_changes_the_table(first, last):
    content = lines([{"text": "a" * 5000, "v": first}] * 20 + [{"v": last}])
    if (table := json_arrow.parse_by_first_lines(content)) is not None:
        assert table.schema == json_arrow.parse_after_scan(content).schema
        assert table.to_pylist() == json_arrow.parse_after_scan(content).to_pylist()


@pytest.mark.parametrize("text", ["a", '\\"}{"x": [', "\\", "é" * 9 + '"'])
def test_the_scan_counts_keys_and_not_text(text):
    assert is_compact_in_arrow(lines({"text": f'{text}{row}": {text}', "m": [{"k": 1}]} for row in range(COUNT)))
    assert not is_compact_in_arrow(lines({"text": text, str(row): 1} for row in range(COUNT)))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("ending", ["parquet", "parquet.gz"])
def test_a_stream_does_not_parse_a_footer_for_each_row_group(ending, shuffle, monkeypatch, small_chunks):
    for number in range(12):
        pyarrow.parquet.write_table(pa.table({"text": ["a"] * 20}), "plain", row_group_size=1)
        content = Path("plain").read_bytes()
        Path(f"{number}.{ending}").write_bytes(gzip.compress(content) if ending.endswith("gz") else content)
    parsed = []
    open_file = pyarrow.parquet.ParquetFile.__init__
    read_metadata = pyarrow.parquet.read_metadata

    def counted_open_file(self, source, *, metadata=None, **options):
        if metadata is None:
            parsed.append(source)
        open_file(self, source, metadata=metadata, **options)

    def counted_read_metadata(source):
        parsed.append(source)
        return read_metadata(source)

    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "__init__", counted_open_file)
    monkeypatch.setattr(pyarrow.parquet, "read_metadata", counted_read_metadata)
    stream = TokenizingStream(f"*.{ending}", "wordlevel", shuffle=shuffle)
    assert sorted(item.extras["source_row"] for item in stream) == sorted([*range(20)] * 12)
    assert 12 <= len(parsed) <= 6 * 12


@pytest.mark.parametrize("ending", ["jsonl", "arrow", "parquet"])
def test_small_files_share_cache_entries_and_maps(ending, monkeypatch):
    def write(number):
        table = pa.table({"text": ["a " * 100], "y": [number]})
        name = f"{number:03}.{ending}"
        if ending == "parquet":
            pyarrow.parquet.write_table(table, name)
        elif ending == "arrow":
            with pa.ipc.new_stream(name, table.schema) as writer:
                writer.write_table(table)
        else:
            Path(name).write_bytes(lines(table.to_pylist()))
        return Path(name).stat().st_size

    def entries():
        return {(path.name, path.stat().st_ino, path.stat().st_mtime_ns) for path in Path("cache").glob("*.arrow")}

    monkeypatch.setattr(limits, "MAPPED_FROM", sum(map(write, range(1, 400))) // 2)
    dataset = pickle.loads(pickle.dumps(TokenizingDataset(f"*.{ending}", "wordlevel", labels="y")))
    assert dataset.collate(dataset[:])["labels"].tolist() == list(range(1, 400))
    before = entries()
    assert 0 < len(before) < 60
    assert dataset._columns.mapped_files is None

    write(0)
    assert len(TokenizingDataset(f"*.{ending}", "wordlevel", labels="y")) == 400
    assert 0 < len(entries() - before) <= 4


def test_shuffled_chats_stay_where_they_are(monkeypatch):
    monkeypatch.setattr(row_data, "_JOINED_UP_TO", 0)
    template = "{% if tools %}ab {% endif %}{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    chats = [[{"role": "user", "content": "a " * row}, {"role": "assistant", "content": "b"}] for row in range(50)]
    rows = [{"messages": chat, "tools": [{"name": "f"}] if row % 2 else []} for row, chat in enumerate(chats)]
    rows[7]["messages"] = None
    datasets.Dataset.from_list(rows).save_to_disk("saved", num_shards=3)
    shuffled = datasets.load_from_disk("saved").shuffle(0)
    options = {"task": Chat(), "chat_template": template, "on_missing": "skip"}
    dataset = TokenizingDataset(shuffled, "wordlevel", **options)
    expected = TokenizingDataset(list(shuffled), "wordlevel", **options)
    assert list(map(lists, batches(dataset))) == list(map(lists, batches(expected)))
    held = dataset._columns.task_data.messages._chunks[0]
    assert held.buffers()[-1].address == shuffled.data.column("messages").chunk(0).buffers()[-1].address


def test_shuffled_words_tags_and_answers():
    answers = [{"text": ["b"], "answer_start": [2 * row]} for row in range(9)]
    columns = {"question": ["a"] * 9, "context": ["a " * row + "b" for row in range(9)], "answers": answers}
    columns |= {"words": [["a"] * row for row in range(9)], "tags": [["x"] * row for row in range(9)]}
    shuffled = datasets.Dataset.from_dict(columns).shuffle(0)
    for options in ({"task": AnswerSpans("answers")}, {"task": WordLabels("tags"), "classes": ["o", "x"]}):
        dataset = TokenizingDataset(shuffled, "wordlevel", **options)
        expected = TokenizingDataset(list(shuffled), "wordlevel", **options)
        assert list(map(lists, batches(dataset))) == list(map(lists, batches(expected)))


def test_a_shuffled_column_of_lists_past_2_gb():
    one = datasets.Dataset.from_dict({"answers": [{"text": ["a" * 2**24]}, {"text": ["b"]}]})
    some = datasets.concatenate_datasets([one] * 129).select([257, 255, 3, 1, 0])
    assert [len(row["text"][0]) for row in open_table(some).values("answers").to_pylist()] == [1, 1, 1, 1, 2**24]
