"""Files behind URLs, from a real S3 server and real web servers on loopback."""

import json
import pickle
import random
import traceback
import zipfile
from itertools import islice
from urllib.parse import quote

import datasets
import fsspec
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from tests.helpers.checks import batches
from tests.helpers.servers import KEY, SECRET
from tests.source.test_files import FORMS, ROWS, TABLE, save, written
from tokdata import Files, TokenizingDataset, TokenizingStream
from tokdata.cli import app
from tokdata.source.files import limits
from tokdata.source.remote import reader, store
from tokdata.source.remote.path import RemotePath
from tokdata.storing import runs

OPTIONS = {"labels": "y", "keep": "id"}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(store, "RETRY_SECONDS", 0)
    monkeypatch.setattr(store, "FIRST_CONTACT_SECONDS", 0)


def numbered_lines(count, first=0):
    return "".join(json.dumps({"text": "a b " * 20, "y": y}) + "\n" for y in range(first, first + count)).encode()


def labels_of(data, **options):
    return [label for batch in batches(data, 500, **options) for label in batch["labels"].tolist()]


@pytest.mark.parametrize("name", ["a.csv", "list.json", "a.jsonl.zst", "a.parquet", "file.arrow", "stream.arrow"])
def test_each_form_from_s3_and_from_the_web(read, servers, bucket, name):
    url, put = bucket
    put(f"my data/{name}", FORMS[name])
    save(servers.folder, name, FORMS[name])
    assert read(f"{url}/my data/{name}", **OPTIONS) == read(f"{servers.web}/{name}?v=1", **OPTIONS) == ROWS


def test_globs_lists_and_folders(read, bucket, tmp_path):
    url, put = bucket
    for key in ("d/1.csv", "d/2.csv", "d/.hidden.csv", "d/deep/3.csv"):
        put(key, FORMS["a.csv"])
    put("t.parquet/k=1/0.parquet", FORMS["a.parquet"])
    datasets.Dataset(TABLE).save_to_disk(tmp_path, num_shards=2)
    for path in tmp_path.iterdir():
        put(f"saved/{path.name}", path.read_bytes())
    for pattern, copies in {"d/?.csv": 2, "**/*.csv": 3, "*/deep/[0-9].csv": 1, "t.parquet/": 1}.items():
        assert read(f"{url}/{pattern}", **OPTIONS) == ROWS * copies
    assert read([f"{url}/saved", f"{url}/t.parquet"], **OPTIONS) == ROWS * 2
    with pytest.raises(FileNotFoundError, match="matches none"):
        read(f"{url}/absent/*.csv")


def test_archives_and_filesystems(read, servers, bucket, tmp_path):
    with zipfile.ZipFile(servers.folder / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("a.csv", "a.parquet"):
            archive.writestr(f"data/{name}", FORMS[name])
    url, put = bucket
    put("all.zip", (servers.folder / "all.zip").read_bytes())
    whole = f"{servers.plain_web}/all.zip"
    for archive in (servers.folder / "all.zip", f"{servers.web}/all.zip", f"{url}/all.zip", f"simplecache::{whole}"):
        assert read(f"zip://data/a.*::{archive}", **OPTIONS) == ROWS * 2
    with pytest.raises(ConnectionError, match=r"only whole files.*simplecache"):
        read(f"zip://data/a.*::{whole}", **OPTIONS)
    put("a.csv", FORMS["a.csv"])
    arrows = pyarrow.fs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, endpoint_override=servers.s3, region="us-east-1"
    )
    path = save(tmp_path, "a.csv", FORMS["a.csv"])
    sources = [Files(f"{url[5:]}/*.csv", filesystem=arrows), Files(path, filesystem=fsspec.filesystem("file"))]
    assert read([*sources, path.as_uri()], **OPTIONS) == ROWS * 3


def test_web_addresses_with_no_known_ending_are_text(read):
    texts = ["http://127.0.0.1/login", "http://127.0.0.1/a.csv"]
    assert read(texts) == [{"text": text} for text in texts]


def test_a_server_without_ranges(servers, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 5000)
    (servers.folder / "plain").mkdir()
    for number in range(2):
        save(servers.folder / "plain", f"{number}.jsonl", numbered_lines(1500, 1500 * number))
    stream = TokenizingStream(f"{servers.plain_web}/plain/*.jsonl", "wordlevel", labels="y")
    rows = iter(stream)
    assert len(list(islice(rows, 2500))) == 2500
    state = stream.state_dict()
    del rows
    stream.load_state_dict(state)
    assert labels_of(stream) == list(range(2500, 3000))

    noise = pa.table({"text": [random.Random(row).randbytes(50).hex() for row in range(2000)]})
    pyarrow.parquet.write_table(noise, servers.folder / "noise.parquet")
    with pytest.raises(ValueError, match=r"gives only whole files\. Use TokenizingDataset"):
        TokenizingStream(f"{servers.plain_web}/noise.parquet", "bytelevel")
    assert len(TokenizingDataset(f"{servers.plain_web}/noise.parquet", "bytelevel")) == 2000


def test_a_dataset_downloads_once_and_never_serves_a_stale_copy(servers, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path))
    url, put = bucket
    for label in (1, 2):  # The two versions have the same size, and most likely the same time.
        put("a.csv", f"text,y\na,{label}\n".encode())
        assert TokenizingDataset(f"{url}/*.csv", "wordlevel", labels="y").labels.tolist() == [label]
        servers.sent()
        assert TokenizingDataset(f"{url}/a.csv", "wordlevel", labels="y").labels.tolist() == [label]
        assert not servers.sent()
    assert len(list(tmp_path.rglob("*.csv"))) == 1


def test_a_stream_fetches_only_its_columns_and_stores_nothing(servers, bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path))
    url, put = bucket
    table = pa.table({"text": ["a"] * 400, "image": [random.Random(row).randbytes(10_000) for row in range(400)]})
    put("a.parquet", written(lambda sink: pyarrow.parquet.write_table(table, sink, row_group_size=100)))
    servers.sent()
    assert len(list(TokenizingStream(f"{url}/a.parquet", "wordlevel", text="text"))) == 400
    assert servers.sent().total() < 400_000
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("entry", [TokenizingDataset, TokenizingStream])
@pytest.mark.parametrize("place", ["s3", "web"])
def test_dropped_connections_and_a_restart_lose_nothing(servers, bucket, monkeypatch, entry, place):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(reader, "MOST_AT_ONCE", 50_000)
    url, put = bucket
    name = f"{url[5:]}.jsonl"
    put(name, numbered_lines(3000))
    save(servers.folder, name, numbered_lines(3000))
    servers.drop_answers(3)
    servers.restart_after(5 if place == "s3" else 4, seconds=0.5)
    data = entry(f"{url if place == 's3' else servers.web}/{name}", "wordlevel", labels="y")
    assert labels_of(data) == list(range(3000))


def test_a_failure_that_lasts_and_a_replaced_file_are_errors(servers, bucket, impatient):
    url, put = bucket
    put("a.jsonl", numbered_lines(10))
    stream = TokenizingStream(f"{url}/a.jsonl", "wordlevel", labels="y")
    servers.stop()
    try:
        with pytest.raises(ConnectionError, match=f"{url}/a.jsonl could not be read"):
            labels_of(stream)
        with pytest.raises(ConnectionError, match=r"a\.csv could not be reached"):
            TokenizingDataset(f"{servers.web}/a.csv", "wordlevel")
    finally:
        servers.start()
    put("a.jsonl", numbered_lines(10).replace(b"a b", b"b a"))
    with pytest.raises(ValueError, match=r"a\.jsonl has changed"):
        labels_of(stream)


def test_no_credential_is_shown_or_stored(servers, bucket, impatient, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path / "cache"))
    url, put = bucket
    for name, content in {"1.jsonl": numbered_lines(3), "2.jsonl": numbered_lines(3), "bad.jsonl": b"{"}.items():
        put(name, content)
        save(servers.folder, name, content)

    def on_s3(name, secret=SECRET):
        return f"s3://{KEY}:{quote(secret, safe='/')}@{url[5:]}/{name}?endpoint_override={servers.s3[7:]}&scheme=http"

    def on_the_web(name, secret="hunter2hunter2"):
        return f"http://me:{secret}@{servers.web[7:]}/{name}?X-Amz-Signature={secret}"

    seen = []
    for address in (on_s3, on_the_web):
        for entry in (TokenizingDataset, TokenizingStream):
            for name in ("bad.jsonl", "absent.jsonl", "private.jsonl", "a.xlsx"):
                with pytest.raises((ValueError, OSError), match=name) as error:
                    entry(address(name), "wordlevel")
                seen.append("".join(traceback.format_exception(error.value)))
        stream = TokenizingStream([address("1.jsonl"), address("2.jsonl")], "wordlevel", shuffle=True)
        rows = iter(stream)
        seen += [next(rows).extras, stream.state_dict(), Files(address("1.jsonl"))]
        renewed = [address(name, "another+secret") for name in ("1.jsonl", "2.jsonl")]
        resumed = TokenizingStream(renewed, "wordlevel", shuffle=True)
        resumed.load_state_dict(stream.state_dict())
        assert len(list(resumed)) == 5
        TokenizingDataset(address("1.jsonl"), "wordlevel")
        servers.sent()
        TokenizingDataset(renewed[0], "wordlevel")
        assert not servers.sent()
        command = ["encode", "wordlevel", address("1.jsonl"), "--out", str(tmp_path / address.__name__)]
        assert CliRunner().invoke(app, command).exit_code == 0
    seen += [(path, path.is_file() and path.read_bytes()) for path in tmp_path.rglob("*")]
    for secret in (KEY, "dummy/secret", "hunter2"):
        assert secret not in repr(seen)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_have_connections_of_their_own(servers, bucket, context):
    url, put = bucket
    put("a.jsonl", numbered_lines(300))
    save(servers.folder, "workers.jsonl", numbered_lines(300, 300))
    stream = TokenizingStream([f"{url}/a.jsonl", f"{servers.web}/workers.jsonl"], "wordlevel", labels="y")
    assert sorted(labels_of(stream, num_workers=2, multiprocessing_context=context)) == list(range(600))
    assert labels_of(pickle.loads(pickle.dumps(stream))) == list(range(600))


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_a_resume_seeks(servers, bucket, monkeypatch, name):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 100_000)
    url, put = bucket
    rows = [{"text": random.Random(y).randbytes(100).hex(), "y": y} for y in range(20_000)]
    frame = pa.Table.from_pylist(rows).to_pandas()
    contents = {"a.jsonl": frame.to_json(orient="records", lines=True), "a.csv": frame.to_csv(index=False)}
    content = contents[name].encode() if name in contents else frame.to_parquet(row_group_size=1000)
    put(name, content)
    stream, resumed = (TokenizingStream(f"{url}/{name}", "bytelevel", labels="y", on_unknown="allow") for _ in range(2))
    items = iter(stream)
    assert len(list(islice(items, 18_000))) == 18_000
    resumed.load_state_dict(json.loads(json.dumps(stream.state_dict())))
    servers.sent()
    assert labels_of(resumed) == list(range(18_000, 20_000))
    assert servers.sent().total() < len(content) / 4


@pytest.mark.parametrize("renames", [None, 1, -2], ids=["whole", "stopped early", "stopped while the shards move"])
def test_encode_from_and_to_s3(bucket, monkeypatch, renames):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 5000)
    monkeypatch.setattr(runs, "SHARD_BYTES", 2000)
    url, put = bucket
    put("raw/a.jsonl", numbered_lines(200))
    command = ["encode", "wordlevel", f"{url}/raw/*.jsonl", "--labels", "y", "--out", f"{url}/out"]
    if renames is not None:
        rename, done = RemotePath.rename, []

        def rename_until_stopped(path, target):
            if len(done) == renames or (renames < 0 and target.name.startswith(f"part-0000{-renames}")):
                raise KeyboardInterrupt
            done.append(rename(path, target))

        with monkeypatch.context() as patch:
            patch.setattr(RemotePath, "rename", rename_until_stopped)
            assert CliRunner().invoke(app, command).exit_code != 0
        with pytest.raises((FileNotFoundError, ValueError), match=r"matches none|is incomplete"):
            TokenizingStream(f"{url}/out", "wordlevel")
    for _ in range(2):
        assert CliRunner().invoke(app, command).output == f"{url}/out: 200 rows, 8,000 tokens, 0 rows cut\n"
    assert labels_of(TokenizingStream(f"{url}/out", "wordlevel")) == list(range(200))
    assert [path.name for path in RemotePath.of(url).iterdir()] == ["out", "raw"]
    assert "never overwritten" in CliRunner().invoke(app, [*command, "--max-length", "3"]).stderr
