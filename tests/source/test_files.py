"""Every form of file, through the dataset (in memory and mapped) and the stream."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import pickle

import datasets
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from tests.helpers.checks import batches, lists
from tokdata import Collator, Encoder, TokenizingDataset
from tokdata.source.files import limits

TEXTS = ["007", "NA", "null", "1e5", "2020-01-01", 'a,"b"; c', " é中\u2028x\x0c"] * 3
ROWS = [{"text": text, "y": number, "id": f"{number:02}"} for number, text in enumerate(TEXTS)]
TABLE = pa.Table.from_pylist(ROWS)


def delimited(delimiter, **options):
    """ROWS as the bytes of a CSV file."""
    content = io.StringIO()
    writer = csv.DictWriter(content, ROWS[0], delimiter=delimiter, **options)
    writer.writeheader()
    writer.writerows(ROWS)
    return content.getvalue().encode()


def written(write):
    """The bytes that a function writes to the file that it is given."""
    sink = io.BytesIO()
    write(sink)
    return sink.getvalue()


def write_arrow(new_writer, sink):
    with new_writer(sink, TABLE.schema) as writer:
        writer.write_table(TABLE, max_chunksize=4)


LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS).encode()
FORMS = {
    "a.csv": delimited(","),
    "quoted.csv": delimited(",", quoting=csv.QUOTE_ALL),
    "semicolons.CSV": b"\xef\xbb\xbf" + delimited(";").replace(b"text;y", b"Text;Y"),
    "old mac.csv": delimited(",", lineterminator="\r"),
    "blank lines.csv": b"\n" * 200 + delimited(",", lineterminator="\n" * 70),
    "a.tsv": delimited("\t"),
    "a.jsonl": LINES,
    "windows.ndjson": b"\xef\xbb\xbf" + LINES.replace(b"\n", b"\r\n\r\n").replace(b'"text"', b'"TEXT"').rstrip(),
    "mixed extras.jsonl": b"\n".join(json.dumps(r | {"m": [1, "x", {}][r["y"] % 3]}).encode() for r in ROWS),
    "lines.json": LINES,
    "list.json": json.dumps(ROWS).encode(),
    "indented.json": json.dumps(ROWS, indent=2).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}, indent=2).encode(),
    "columns.json": json.dumps(TABLE.to_pydict()).encode(),
    "pandas.json": pd.DataFrame(ROWS).to_json().encode(),
    "a.parquet": written(lambda sink: pyarrow.parquet.write_table(TABLE, sink, row_group_size=5)),
    "file.arrow": written(lambda sink: write_arrow(pa.ipc.new_file, sink)),
    "stream.arrow": written(lambda sink: write_arrow(pa.ipc.new_stream, sink)),
    "a.feather": written(lambda sink: pyarrow.feather.write_feather(TABLE, sink)),
}
FORMS |= {f"{name}.gz": gzip.compress(FORMS[name]) for name in ("a.csv", "a.jsonl", "a.parquet", "file.arrow")}
FORMS |= {"a.csv.bz2": bz2.compress(FORMS["a.csv"]), "a.jsonl.xz": lzma.compress(LINES)}
FORMS |= {
    "a.jsonl.zst": pa.compress(LINES, "zstd", asbytes=True),
    "a.json.lz4": pa.compress(LINES, "lz4", asbytes=True),
}


def save(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_rows(read, tmp_path, name):
    assert read(save(tmp_path, name, FORMS[name]), labels="y", keep="id") == ROWS


def test_quoted_line_breaks_across_chunks(read, tmp_path):
    texts = ["one\r\ntwo\n" * 30, '"\n"', "x"]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv") == [{"text": text} for text in texts]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n \n\n"])
def test_plain_lines(read, tmp_path, ending):
    assert read(save(tmp_path, "a.txt", "\ufeff" + ending.join(TEXTS))) == [{"text": text} for text in TEXTS]


@pytest.mark.parametrize("header", ["", "SMILES Name\n", "\ncanonical_smiles\tid\r\n"])
def test_smiles_lines(read, tmp_path, header):
    path = save(tmp_path, "a.smi", header + "CCO ethyl alcohol\r\n\nC\t007\n  N\n")
    expected = [("CCO", "ethyl alcohol"), ("C", "007"), ("N", "")]
    assert read(path, keep="name") == [{"text": text, "name": name} for text, name in expected]


def test_json_of_bare_strings_and_of_one_row(read, tmp_path):
    expected = [{"text": text} for text in TEXTS]
    assert read(save(tmp_path, "a.json", json.dumps(TEXTS))) == expected
    assert read(save(tmp_path, "a.jsonl", "\n".join(map(json.dumps, TEXTS)))) == expected
    assert read(save(tmp_path, "one.json", '{"text": "a", "tags": ["x"]}\n')) == [{"text": "a"}]


def test_json_keys_that_some_rows_lack_or_type_otherwise(read, tmp_path):
    rows = [{"text": "a", "y": 0.5}, *[{"y": 1}] * 40, {"text": "b", "y": 2}]
    path = save(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows)))
    assert read(path, labels="y", on_missing="skip") == [{"text": "a", "y": 0.5}, {"text": "b", "y": 2}]
    with pytest.raises(ValueError, match=r"Row 1\b.* has no text"):
        read(path)


def test_globs_lists_and_mixed_formats(read, tmp_path):
    paths = [save(tmp_path, name, FORMS[name]) for name in ("a.csv", "a.parquet", "semicolons.CSV")]
    paths.insert(0, save(tmp_path, "a-empty.jsonl", ""))
    for source in (paths, list(map(str, paths)), str(tmp_path / "*"), [tmp_path / "**" / "a*", paths[-1]]):
        assert read(source, labels="y", keep="id") == ROWS * 3


def test_text_that_mentions_files_stays_text(read, tmp_path, encoder):
    texts = ["open notes.txt", "see a.csv"]
    assert read(texts) == [{"text": text} for text in texts]
    name = str(save(tmp_path, "a.txt", "private"))
    assert encoder.decode(Collator(encoder)([name])["input_ids"]) == [name]
    assert encoder.decode(encoder([name])["input_ids"]) == [name]
    with pytest.raises(FileNotFoundError, match=r"absent\.txt"):
        read([name, "absent.txt"])


def test_saved_datasets_bring_their_classes(read, tmp_path):
    names = [f"class {number}" for number in range(len(ROWS))]
    dataset = datasets.Dataset(TABLE).cast_column("y", datasets.ClassLabel(names=names))
    datasets.DatasetDict(train=dataset).save_to_disk(tmp_path / "all", num_shards={"train": 3})
    dataset.to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "all" / "train", tmp_path / "a.parquet"):
        assert [row["y"] for row in read(source, labels="y", classes=names[::-1])] == list(range(len(ROWS)))[::-1]
    with pytest.raises(ValueError, match="holds the splits 'train'"):
        read(tmp_path / "all")


def test_a_shuffled_dataset_on_disk_is_not_copied(read, tmp_path, encoder):
    datasets.Dataset.from_list(ROWS * 200).save_to_disk(tmp_path / "saved", num_shards=3)
    shuffled = datasets.load_from_disk(tmp_path / "saved").shuffle(0)
    for dataset in (shuffled.select(range(300)), shuffled.select(range(20))):
        assert read(dataset, labels="y", keep="id") == dataset.to_list()
    assert not TokenizingDataset(shuffled, encoder)._columns.texts["text"].data.flags.owndata


def test_polars(read):
    frame = pl.DataFrame(ROWS)
    for source in (frame, frame.lazy(), frame.with_columns(pl.col("text").cast(pl.Categorical))):
        assert read(source, labels="y", keep="id") == ROWS
    assert read(frame["text"]) == [{"text": text} for text in TEXTS]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "a\nb\ncafé".encode("cp1252"), r"not UTF-8 \(line 3\)"),
        ("a.txt", "abc".encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", LINES.decode().encode("utf-16"), "not UTF-8"),
        ("a.jsonl", b"My data\n" + LINES, "line 1 is not JSON"),
        ("a.jsonl", LINES + b'{"text": "cut', f"line {len(ROWS) + 1} is not JSON"),
        ("a.jsonl", LINES + b'{"text": 5}', rf"Row {len(ROWS)}\b.* is int 5"),
        ("a.jsonl", LINES + rb'{"text": "\ud800"}', "lone surrogate"),
        ("a.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several lists"),
        ("a.json", "[" * 10_000, "nested too deeply|line 1 is not JSON"),  # Python 3.14 gets to its end.
        ("a.csv", FORMS["a.csv"] + b'"open,1,2\nx,1,2\n', f"line {len(ROWS) + 2}: a cell opens with a quote"),
        ("a.csv.gz", FORMS["a.csv.gz"][:-30], "damaged"),
        ("a.jsonl.xz", FORMS["a.jsonl.xz"][:-30], "damaged"),
        ("a.parquet", FORMS["a.parquet"][:-30], "damaged"),
        ("a.arrow", FORMS["stream.arrow"][:-30], "damaged"),
        ("a.txt", "", "is empty"),
        ("a.csv", "My export\ntext\na\n", "starts with a title"),
        ("a.smi", "Name SMILES\nethanol CCO\n", "must come first"),
        ("a.jsonl", FORMS["indented.json"], "needs the ending .json"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_faults_name_their_cause(read, tmp_path, name, content, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(save(tmp_path, name, content))


def test_a_file_without_the_column_is_named(read, tmp_path):
    with pytest.raises(ValueError, match=r"b\.csv"):
        read([save(tmp_path, "a.csv", "text,x\na,b\n"), save(tmp_path, "b.csv", "body,x\na,b\n")])


def test_the_limit_on_a_row(read, tmp_path):
    for source in (["a", "b" * 101], save(tmp_path, "a.txt", "a\n" + "b" * 1000)):
        with pytest.raises(ValueError, match=r"(Row 1|line 2)\b.* raise max_row_bytes"):
            read(source, max_row_bytes=100)
        assert len(read(source, max_row_bytes=1000)) == 2


def test_the_default_limit_on_a_row():
    with pytest.raises(ValueError, match="the limit is 33,554,432"):
        Encoder("wordlevel")("a" * (2**25 + 1))


def test_a_mapped_file_is_cached_once_and_pickles_as_its_path(tmp_path, encoder, monkeypatch):
    monkeypatch.setattr(limits, "MAPPED_FROM", 0)
    monkeypatch.setattr(limits, "CHUNK_BYTES", 10_000)
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path / "cache"))
    path = save(tmp_path, "a.jsonl", LINES * 500)
    dataset = TokenizingDataset(path, encoder, labels="y", keep="id")
    (entry,) = (tmp_path / "cache").glob("*.arrow")
    made = entry.stat().st_mtime_ns
    assert len(pickle.dumps(dataset)) < len(pickle.dumps(encoder)) + path.stat().st_size / 2
    pickled = pickle.dumps(dataset)
    assert list(map(lists, batches(pickle.loads(pickled), 999))) == list(map(lists, batches(dataset, 999)))
    assert entry.stat().st_mtime_ns == made

    path.write_bytes(LINES)
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(pickled)
    assert len(TokenizingDataset(path, encoder)) == len(ROWS)
    assert len(list((tmp_path / "cache").glob("*.arrow"))) == 1


def test_a_column_past_2_gb(tmp_path, encoder):
    chunk = pa.record_batch({"text": ["a " * 2**19] * 16})
    path = tmp_path / "large.arrow"
    with pa.ipc.new_stream(path, chunk.schema) as writer:
        for batch in [chunk] * 130 + [pa.record_batch({"text": ["the end"]})]:
            writer.write_batch(batch)
    allocated = pa.total_allocated_bytes()
    dataset = TokenizingDataset(path, encoder, keep="text", max_length=8)
    os.remove(path)
    assert (encoder.decode(dataset[-1]["input_ids"]), dataset[-1].extras["text"]) == ("the end", "the end")
    assert pa.total_allocated_bytes() - allocated < 2**20


def test_large_integers_one_line_documents_and_blank_cells(read, tmp_path):
    rows = [{"text": "a", "id": 2**63 + number} for number in (1, 2)]
    assert read(save(tmp_path, "a.jsonl", "\n".join(map(json.dumps, rows))), keep="id") == rows
    assert len(read(save(tmp_path, "a.json", json.dumps(ROWS)), max_row_bytes=100)) == len(ROWS)
    assert read(save(tmp_path, "a.csv", "text\na\n  \nb\n")) == [{"text": "a"}, {"text": "b"}]


def test_a_glob_reads_the_data_folders_that_it_matches(read, tmp_path):
    save(tmp_path, "day1.parquet", FORMS["a.parquet"])
    for name in ("day2.parquet/lang=en/part-0.parquet", "day2.parquet/_temporary/part-1.parquet", "day3/0.parquet"):
        (tmp_path / name).parent.mkdir(parents=True)
        save(tmp_path, name, FORMS["a.parquet"])
    for name in ("day2.parquet/.part-0.parquet.crc", "day3/_SUCCESS"):
        save(tmp_path, name, "")
    datasets.Dataset(TABLE).save_to_disk(tmp_path / "day4")
    (tmp_path / "day5").mkdir()
    save(tmp_path, "day5/README.md", "No data yet.")
    for pattern, copies in {"*.parquet": 2, "day2.parquet": 1, "day*": 4}.items():
        assert read(str(tmp_path / pattern), labels="y", keep="id") == ROWS * copies
    (tmp_path / "day2.parquet/_temporary/part-1.parquet").unlink()
    assert len(read(str(tmp_path / "**" / "*.parquet"))) == 3 * len(ROWS)


@pytest.mark.parametrize("names", [["more/b.csv"], ["b.csv/part-0"], ["t.parquet/0.parquet", "t.parquet/_delta_log/0"]])
def test_a_glob_never_skips_a_folder_of_data(read, tmp_path, names):
    for name in ["a.csv", *names]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save(tmp_path, name, FORMS["a.csv"])
    with pytest.raises(ValueError, match="Name its files with a pattern"):
        read(str(tmp_path / "*"))
