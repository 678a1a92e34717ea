"""A dataset tokenizes each text once, and what it keeps can never differ from what it would make afresh."""

import os
import pickle
import random
import shutil
import stat
import threading
from types import SimpleNamespace

import datasets
import pyarrow as pa
import pytest
from torch.utils.data import DataLoader

from tests.helpers.checks import expects_loss, lists
from tests.helpers.shapes import library_tokenizer
from tests.helpers.text import PROSE, random_text
from tokdata import CausalLM, Encoder, TokdataWarning, TokenizingDataset
from tokdata.loading import readers
from tokdata.loading.kept import column, folder, ids
from tokdata.source.files import limits
from tokdata.tokenize.engine import Engine

RNG = random.Random(0)
TEXTS = [random_text(RNG, most=60) for _ in range(3000)]


@pytest.fixture(autouse=True)
def ids_folder(monkeypatch, tmp_path):
    """Small sources then count as large, and have many blocks."""
    monkeypatch.setenv("TOKDATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(limits, "MAPPED_FROM", 0)
    monkeypatch.setattr(readers, "SMALL_BYTES", -1)
    monkeypatch.setattr(column, "BYTES_AT_ONCE", 4096)
    return tmp_path / "cache" / "ids"


@pytest.fixture
def tokenized(monkeypatch):
    """For each call of the tokenizer from now on, its number of rows."""
    counts, tokenize = [], Engine.tokenize

    def counting_rows(engine, texts, **options):
        counts.append(len(texts.bounds))
        return tokenize(engine, texts, **options)

    monkeypatch.setattr(Engine, "tokenize", counting_rows)
    return counts


@pytest.fixture
def path(tmp_path):
    return written(tmp_path / "a.arrow", TEXTS)


def written(path, texts):
    table = pa.table({"text": texts})
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table)
    return path


def one_pass(dataset, **options):
    loader = DataLoader(dataset, batch_size=50, collate_fn=dataset.collate, **options)
    return [lists({name: values for name, values in batch.items() if name != "use_cache"}) for batch in loader]


def fresh(encoder, texts=TEXTS):
    return [lists(encoder(texts[start : start + 50])) for start in range(0, len(texts), 50)]


def gpt2(**rules):
    return Encoder(library_tokenizer("gpt2"), **rules)


@expects_loss
@pytest.mark.parametrize("shape", ["wordlevel", "gpt2", "large-ids", "unlisted"])
def test_ids_in_memory_equal_fresh_ones_and_stay_out_of_pickles(shape, tokenized, ids_folder):
    encoder, pairs = Encoder(library_tokenizer(shape), max_length=40), list(zip(TEXTS, TEXTS[::-1], strict=True))
    dataset, expected = TokenizingDataset(pairs, encoder), fresh(encoder, pairs)
    size = len(pickle.dumps(dataset))
    assert one_pass(dataset) == expected
    tokenized.clear()
    assert one_pass(dataset) == expected
    assert not tokenized
    assert len(pickle.dumps(dataset)) < size + 1000
    assert one_pass(pickle.loads(pickle.dumps(dataset))) == expected
    assert not ids_folder.exists()


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("is_on_disk", [False, True])
def test_batches_are_the_same_while_any_number_of_threads_work_ahead(threads, is_on_disk, path, monkeypatch):
    monkeypatch.setattr(ids, "WAIT_SECONDS", 0)
    monkeypatch.setattr(ids, "_TRIAL_SECONDS", 0)
    dataset = TokenizingDataset(path if is_on_disk else TEXTS, gpt2(), threads=threads)
    order = RNG.sample(range(len(TEXTS)), len(TEXTS))
    expected = fresh(gpt2(), [TEXTS[row] for row in order])
    assert one_pass(dataset, sampler=order) == one_pass(dataset, sampler=order) == expected


def test_no_thread_reads_a_users_mapped_file_between_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(ids, "WAIT_SECONDS", 0)
    monkeypatch.setattr(ids, "_TRIAL_SECONDS", 0)
    datasets.Dataset.from_dict({"text": TEXTS * 30}).save_to_disk(tmp_path / "saved")
    dataset = TokenizingDataset(datasets.load_from_disk(tmp_path / "saved"), gpt2(), threads=4)
    others = set(threading.enumerate())
    for start in range(0, 2000, 100):
        dataset[start : start + 100]
        assert set(threading.enumerate()) <= others
    next((tmp_path / "saved").glob("*.arrow")).write_bytes(b"")
    with pytest.raises(ValueError, match="has changed"):
        dataset[:100]


def test_a_look_at_a_few_rows_keeps_nothing(path, tokenized, ids_folder):
    dataset = TokenizingDataset(path, gpt2())
    tokenized.clear()
    assert len(dataset[:10]) == sum(tokenized) == 10
    assert not ids_folder.exists()


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2}])
def test_a_later_run_finds_the_ids_on_disk(path, tokenized, workers):
    encoder = gpt2()
    expected = fresh(encoder)
    assert one_pass(TokenizingDataset(path, encoder), **workers) == expected
    later = TokenizingDataset(path, encoder)
    tokenized.clear()
    assert one_pass(later) == expected
    assert sum(tokenized) <= 100  # The rows that are read before it counts as a pass.


def test_spawned_workers_give_the_same_batches(path):
    dataset = TokenizingDataset(path, gpt2())
    assert one_pass(dataset) == one_pass(dataset, num_workers=1, multiprocessing_context="spawn") == fresh(gpt2())


def test_a_text_that_changed_is_tokenized_again_even_if_nothing_else_shows_it(tmp_path, monkeypatch, ids_folder):
    monkeypatch.setattr(column.KeptColumn, "_key", lambda *_: "same")
    texts = [f"the cat {number}" for number in range(3000)]
    one_pass(TokenizingDataset(written(tmp_path / "a.arrow", texts), gpt2()))
    texts[2001] = "the dog 2001"
    assert one_pass(TokenizingDataset(written(tmp_path / "b.arrow", texts), gpt2())) == fresh(gpt2(), texts)
    assert len(list(ids_folder.iterdir())) == 1


@expects_loss
def test_other_rules_columns_and_orders_never_get_each_others_ids(tmp_path):
    texts = [f"{text} <|endoftext|> cat " for text in TEXTS]
    datasets.Dataset.from_dict({"text": texts, "other": texts[::-1]}).save_to_disk(tmp_path / "saved")
    saved = datasets.load_from_disk(tmp_path / "saved")
    for rules in [{}, {"split_special_tokens": True}, {"add_tokens": ["cat"]}, {"strip_whitespace": True}]:
        assert one_pass(TokenizingDataset(saved, gpt2(**rules))) == fresh(gpt2(**rules), texts)
    assert one_pass(TokenizingDataset(saved, gpt2(), text="other")) == fresh(gpt2(), texts[::-1])
    assert one_pass(TokenizingDataset(saved, gpt2(), text="a{text}")) == fresh(gpt2(), ["a" + text for text in texts])
    shuffled = saved.shuffle(seed=0)
    assert one_pass(TokenizingDataset(shuffled, gpt2())) == fresh(gpt2(), list(shuffled["text"]))


def test_a_long_text_that_was_kept_in_part_is_whole_under_a_longer_limit(tmp_path):
    texts = [" ".join(PROSE) * 30 + str(number) for number in range(100)]
    path = written(tmp_path / "a.arrow", texts)
    for rules in [{"max_length": 8}, {"max_length": 8, "truncation_side": "left"}, {"max_length": 5000}]:
        assert one_pass(TokenizingDataset(path, gpt2(**rules))) == fresh(gpt2(**rules), texts)


@pytest.mark.parametrize("damage", ["overwritten", "cut short", "deleted while in use"])
def test_a_damaged_cache_only_costs_time(path, ids_folder, damage):
    dataset = TokenizingDataset(path, gpt2())
    expected = one_pass(dataset)
    (kept,) = ids_folder.iterdir()
    content = bytearray(kept.read_bytes())
    if damage == "deleted while in use":
        shutil.rmtree(ids_folder.parent / "ids")
        assert one_pass(dataset) == one_pass(dataset, num_workers=2) == expected
    elif damage == "cut short":
        kept.write_bytes(content[: len(content) // 2])
    else:
        content[100::101] = RNG.randbytes(len(content[100::101]))
        kept.write_bytes(content)
    assert one_pass(TokenizingDataset(path, gpt2())) == expected


@pytest.mark.parametrize("cause", ["nearly full", "full", "no folder", "turned off"])
def test_without_room_on_disk_the_batches_are_the_same(path, ids_folder, monkeypatch, cause):
    dataset = TokenizingDataset(path, gpt2())
    if cause == "nearly full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=folder.SPARED_BYTES))
    elif cause == "full":
        monkeypatch.setattr(os, "pwrite", lambda _, content, at: content.nbytes // 2)
    elif cause == "no folder":
        ids_folder.parent.mkdir(exist_ok=True)
        ids_folder.touch()
    else:
        monkeypatch.setenv("TOKDATA_IDS_GB", "0")
    assert one_pass(dataset) == one_pass(dataset) == fresh(gpt2())
    assert all(kept.stat().st_blocks * 512 <= 8192 for kept in ids_folder.glob("*"))


def test_the_folder_stays_near_its_limit_by_dropping_what_was_used_longest_ago(tmp_path, ids_folder, monkeypatch):
    def files_after_a_pass(name):
        if not (tmp_path / name).exists():
            written(tmp_path / name, TEXTS)
        assert one_pass(TokenizingDataset(tmp_path / name, gpt2())) == fresh(gpt2())
        return set(ids_folder.iterdir())

    (first,) = files_after_a_pass("a.arrow")
    monkeypatch.setenv("TOKDATA_IDS_GB", str(2.5 * first.stat().st_blocks * 512 / 1e9))
    (second,) = files_after_a_pass("b.arrow") - {first}
    files_after_a_pass("a.arrow")
    last = files_after_a_pass("c.arrow")
    assert (len(last), first in last, second in last) == (2, True, False)


@pytest.mark.parametrize("limit", ["10GB", "-1", "inf"])
def test_a_limit_that_is_no_size_is_refused_at_once(path, monkeypatch, limit):
    monkeypatch.setenv("TOKDATA_IDS_GB", limit)
    with pytest.raises(ValueError, match="TOKDATA_IDS_GB must be a number of gigabytes"):
        TokenizingDataset(path, gpt2())


def test_only_their_owner_can_read_the_ids(path, ids_folder):
    ids_folder.mkdir(0o777, parents=True)
    one_pass(TokenizingDataset(path, gpt2()))
    assert [stat.S_IMODE(each.stat().st_mode) for each in [ids_folder, *ids_folder.iterdir()]] == [0o700, 0o600]


@pytest.mark.parametrize("kind", ["windows", "packs"])
def test_windows_and_packs_tokenize_each_document_once(path, tokenized, kind, monkeypatch):
    def made(source):
        if kind == "packs":
            return TokenizingDataset(source, encoder, task=CausalLM()).pack(32, allow_cross_document_attention=True)
        return TokenizingDataset(source, encoder, max_length=16, stride=4, return_overflowing_tokens=True)

    encoder = gpt2(eos_token="<|endoftext|>")
    expected = one_pass(made(TEXTS))
    tokenized.clear()
    dataset = made(path)
    assert one_pass(dataset) == one_pass(dataset, num_workers=2) == expected
    assert len(TEXTS) <= sum(tokenized) < len(TEXTS) + 10


def test_ids_under_dropout_are_never_kept(path, ids_folder):
    tokenizer = library_tokenizer("gpt2")
    tokenizer.model.dropout = 0.5
    dataset = TokenizingDataset(path, tokenizer)
    assert one_pass(dataset)[-1] != one_pass(dataset)[-1]
    assert not ids_folder.exists()


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_warning_about_a_kept_row_still_waits_for_it(is_on_disk, tmp_path):
    texts = ["the"] * 99 + ["t☃e"]
    source = written(tmp_path / "a.arrow", texts) if is_on_disk else texts
    dataset = TokenizingDataset(source, library_tokenizer("vanishing"))
    assert len([dataset[row] for row in range(99)]) == 99
    with pytest.warns(TokdataWarning, match="Row 99"):
        dataset[99]
