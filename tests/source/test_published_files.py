"""Files as datasets are published: with no header, with plain quotes, or in a field's own format."""

import csv
import gzip
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.helpers.checks import batches, real
from tests.source.test_files import save
from tokdata import AnswerSpans, Files, TokenizingDataset, TokenizingStream, WordLabels
from tokdata.cli import app

LINE_ENDS = ["\n", "\r\n", "\r"]


def texts(rows):
    return [row["text"] for row in rows]


def suggested(error):
    """The `Files` call that an error shows."""
    return eval(re.search(r"Files\('.*?\)(?=[., ]|$)", str(error.value))[0])


@pytest.mark.parametrize("line_end", LINE_ENDS)
@pytest.mark.parametrize(
    "cells",
    [
        ['"We sail at noon," the mate said.', "It rained."],
        ["Rain", '"Wait here', "Snow", 'and go"', "Sun"],
        ['"Hello."', "No quotes"],
        ['"Yes, sir."', "Well, no."],
        ['"Yes, sir."', 'A 5" disk'],
        [*["Many plain rows come first."] * 20, '"Never closed', "More"],
        ['"a" and "b"', '"c ""d"" e"'],
    ],
)
def test_quotes_that_are_ordinary_text(read, tmp_path, cells, line_end):
    for layout, header in [("{0}\t{1}", "text\ty"), ("{1}\t{0}", "y\ttext")]:
        lines = [header, *(layout.format(cell, row) for row, cell in enumerate(cells))]
        path = save(tmp_path, f"{header[0]}.tsv", line_end.join(lines) + line_end)
        assert read(path, labels="y") == [{"text": cell, "y": row} for row, cell in enumerate(cells)]


@pytest.mark.parametrize("writer", ["pandas", "pandas, all quoted", "polars", "Excel"])
def test_quotes_that_a_program_wrote(read, tmp_path, writer):
    cells = ["plain", "one, two", '"Hello."', 'say "hi"', "a\tb", 'two\n"lines"', '"']
    path, frame = tmp_path / "a.tsv", {"text": cells, "y": range(len(cells))}
    if writer == "polars":
        pl.DataFrame(frame).write_csv(path, separator="\t")
    else:
        quoting = csv.QUOTE_ALL if "all" in writer else csv.QUOTE_MINIMAL
        content = pd.DataFrame(frame).to_csv(sep="\t", index=False, quoting=quoting)
        save(tmp_path, "a.tsv", content.replace("one, two", '"one, two"') if writer == "Excel" else content)
    assert texts(read(path, labels="y")) == cells


def test_a_spreadsheets_quotes_around_commas_alone(read, tmp_path):
    assert texts(read(save(tmp_path, "a.tsv", 'text\ty\n"one, two"\t0\nthree\t1\n'))) == ["one, two", "three"]


@settings(max_examples=150)
@given(st.lists(st.text('ab ,"\n', min_size=1, max_size=6).filter(str.strip), min_size=1, max_size=5), st.booleans())
def test_whatever_pandas_writes_comes_back(tmp_path_factory, encoder, cells, text_is_first):
    path = tmp_path_factory.mktemp("tsv") / "a.tsv"
    frame = pd.DataFrame({"text": cells, "y": 0})
    frame[["text", "y"] if text_is_first else ["y", "text"]].to_csv(path, sep="\t", index=False)
    assert [item.extras["text"] for item in TokenizingDataset(path, encoder, keep="text")] == cells


@pytest.mark.parametrize(
    "content", ['text\n"one\ntwo"\nthree\n', 'text\ty\n"a ""b"""\t0\n5" disk\t1\n', 'text\ty\n"a \\"b\\" c"\t0\n']
)
def test_unclear_quotes_are_refused(read, tmp_path, content):
    path = save(tmp_path, "a.tsv", content)
    with pytest.raises(ValueError, match="unclear whether the quotes") as error:
        read(path)
    assert texts(read(suggested(error))) == [line.split("\t")[0] for line in content.splitlines()[1:]]


def test_a_tsv_is_split_at_tabs(read, tmp_path):
    path = save(tmp_path, "a.tsv", "text, short, plain\ty\nsix, seven, eight\t1\n")
    assert read(path, labels="y") == [{"text": "six, seven, eight", "y": 1}]


@pytest.mark.parametrize(
    ("name", "content", "options", "columns"),
    [
        ("a.tsv", "a slow film\t0\nwarm\t1\n", {}, ["text", "y"]),
        ("a.tsv", "warm\t1\na slow film\t0\n", {"labels": "1"}, ["text", "y"]),
        ("a.tsv", "warm\t\na slow film\t0\n", {}, ["text", "y"]),
        ("a.tsv", "ham\tBack at six, then\nspam\tA boat\n", {}, ["y", "text"]),
        ("a.tsv", '"Wait\t1\nSnow\t0\n', {}, ["text", "y"]),
        ("a.csv", '"3","Oil; gas; coal","Up, up"\n"1","Rain","Wet"\n', {}, ["y", "text", "more"]),
        ("a.csv", "3,Oil; gas; coal\n1,Rain\n", {}, ["y", "text"]),
        ("a.csv", "CCO\nCCN\n", {}, ["text"]),
        ("a.txt", "A slow film.\t0\nWarm and funny.\t1\n", {}, ["text", "y"]),
        ("a.txt", "ham\tBack at six\nspam\tA boat\n", {}, ["y", "text"]),
    ],
)
def test_no_first_row_is_taken_for_a_header_and_no_label_for_text(read, tmp_path, name, content, options, columns):
    path = save(tmp_path, name, content)
    with pytest.raises(ValueError, match=r"Files\(.*columns=\["):
        read(path, **options)
    rows = list(csv.reader(content.splitlines())) if name == "a.csv" else [x.split("\t") for x in content.splitlines()]
    assert texts(read(Files(path, columns=columns))) == [row[columns.index("text")] for row in rows]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("mol,score\nCCO,1\n", {}),
        ("canonical_smiles\nCCO\n", {}),
        ("mol\nCCO\n", {"text": "mol"}),
        ("mol,kind\nCCO,a\n", {"labels": "kind", "classes": ["a"]}),
        (",0\n0,CCO\n", {}),
        ("smiles,101\nCCO,1\n", {"labels": "101"}),
    ],
)
def test_a_header_that_shows_is_trusted(read, tmp_path, content, options):
    assert texts(read(save(tmp_path, "a.csv", content), **options)) == ["CCO"]


def test_lines_with_tabs_that_are_no_labels(read, tmp_path):
    for lines in (["\tindented", "\tlines", "\tof code"], ["a b\tc d", "e f\tg h"], ["one\t1", "two", "three"]):
        assert texts(read(save(tmp_path, "a.txt", "\n".join(lines)))) == lines
    assert texts(read(Files(save(tmp_path, "b.txt", "a\t0\nb\t1"), format="txt"))) == ["a\t0", "b\t1"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'My "data\ntext,y\ncafé,1\n'.encode()),
        ("a.csv", "My data,\ntext,y\ncafé,1\n".encode()),
        ("a.csv", "text,y\ncafé,1\n".encode("cp1252")),
        ("a.csv.gz", gzip.compress("text,y\r\ncafé,1\r\n".encode("utf-16"))),
        ("a.jsonl", 'My data\n{"text": "café", "y": 1}'.encode()),
        ("a.jsonl", '{"text": "café", "y": 1}'.encode("utf-16")),
        ("a.data", "text\ty\ncafé\t1\n".encode()),
    ],
    ids=range(7),
)
def test_the_call_that_a_refusal_shows_settles_it(read, tmp_path, name, content):
    with pytest.raises(ValueError, match=r"Files\(") as error:
        read(save(tmp_path, name, content), labels="y")
    assert read(suggested(error), labels="y") == [{"text": "café", "y": 1}]


@pytest.mark.parametrize("first_line", ["sep=;\r\n", "\ufeffSEP=;\n", '"sep=;"\n'])
def test_excels_separator_line(read, tmp_path, first_line):
    path = save(tmp_path, "a.csv", first_line + "text, in, full;y\na, b;1,5\n")
    assert read(path, labels="y") == [{"text": "a, b", "y": 1.5}]


def test_decimal_commas(read, tmp_path):
    assert [row["y"] for row in read(save(tmp_path, "a.tsv", "text\ty\na\t1,5\nb\t2,250\n"), labels="y")] == [1.5, 2.25]
    path = save(tmp_path, "b.tsv", "text\ty\na\t1,250\n")
    with pytest.raises(ValueError, match="decimal=','"):
        read(path, labels="y")
    assert [read(Files(path, decimal=mark), labels="y")[0]["y"] for mark in ",."] == [1.25, 1250]


def test_comments_in_a_smiles_file(read, tmp_path):
    path = save(tmp_path, "a.smi", "# Some SMILES of solvents\nCCO a\n  # More\nCC#N b\n")
    assert read(path, keep="name") == [{"text": "CCO", "name": "a"}, {"text": "CC#N", "name": "b"}]
    for content in ("#name\tsmiles\nethanol\tCCO\n", "name\tsmiles\nethanol\tCCO\n"):
        with pytest.raises(ValueError, match="later column"):
            read(save(tmp_path, "b.smi", content))


@pytest.mark.parametrize("kind", [list, np.array, lambda row: np.array(row, float), lambda row: list(np.array(row))])
def test_lists_of_labels_as_pandas_writes_them(read, tmp_path, kind):
    labels = [[0, 1, 0] * 15, [1, 0, 0] * 15]
    pd.DataFrame({"text": ["a", "b"], "y": list(map(kind, labels))}).to_csv(tmp_path / "a.csv", index=False)
    assert [row["y"] for row in read(tmp_path / "a.csv", labels="y")] == labels


@pytest.mark.parametrize("kind", [list, np.array, json.dumps])
def test_lists_of_class_names(read, tmp_path, kind):
    labels = [["it's", "sun"], [], ["😀"], *[None] * 40, ["sun"]]
    frame = pd.DataFrame({"text": "a", "y": [None if row is None else kind(row) for row in labels]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    rows = read(tmp_path / "a.csv", labels="y", classes=["sun", "😀", "it's"], on_missing="skip")
    assert [row["y"] for row in rows] == [[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("line_end", LINE_ENDS)
def test_fasta(read, tmp_path, line_end):
    content = "\ufeff;A comment\n>sp|P1 One, of two\nMKV \nLAA\n\n> two\n" + "GGS GGS\n" * 20 + ">three\nmk*"
    rows = read(save(tmp_path, "a.fasta", content.replace("\n", line_end)), keep="name")
    expected = {"sp|P1 One, of two": "MKVLAA", "two": "GGS" * 40, "three": "mk*"}
    assert rows == [{"text": sequence, "name": name} for name, sequence in expected.items()]
    with pytest.raises(ValueError, match=r"Row 0.* has no text"):
        read(save(tmp_path, "b.fa", ">one\n>two\nMK\n"))
    with pytest.raises(ValueError, match="line 1: 'My proteins' comes before"):
        read(save(tmp_path, "c.faa", "My proteins\n>one\nMK\n"))


SENTENCES = [(["Visit", "Oban"], ["O", "B-LOC"]), (["#", "#rain", '"'], ["O", "O", "O"])] * 10


@pytest.mark.parametrize("entry", [TokenizingDataset, TokenizingStream])
@pytest.mark.parametrize("line_end", LINE_ENDS)
@pytest.mark.parametrize("between", ["\t", " ", " NNP  I-NP "])
def test_conll(encoder, small_chunks, tmp_path, entry, line_end, between):
    content = "-DOCSTART- -X- -X- O\n\n"
    for words, tags in SENTENCES:
        content += "# id = 1\n" + "".join(f"{word}{between}{tag}\n" for word, tag in zip(words, tags, strict=True))
        content += "\t\n\n"
    path = save(tmp_path, "a.conll", content.rstrip().replace("\n", line_end))
    options = {"task": WordLabels("tags"), "classes": ["O", "B-LOC"], "keep": ["words", "tags"]}
    (batch,) = batches(entry(path, encoder, **options), 100)
    assert list(zip(batch.extras["words"], batch.extras["tags"], strict=True)) == SENTENCES
    (expected,) = batches(entry([{"words": words, "tags": tags} for words, tags in SENTENCES], encoder, **options), 100)
    assert real(batch, "labels") == real(expected, "labels")


def test_conll_that_is_laid_out_otherwise(encoder, tmp_path):
    options = {"task": WordLabels("tags"), "classes": ["O", "B-LOC"], "keep": "words"}
    with pytest.raises(ValueError, match="line 2: 'Oban' has 1 columns"):
        TokenizingDataset(save(tmp_path, "a.conll", "Visit O\nOban\n"), encoder, **options)
    with pytest.raises(ValueError, match="numbers the words") as error:
        TokenizingDataset(save(tmp_path, "a.conll", "1\tVisit\tO\n2\tNew York\tB-LOC\n"), encoder, **options)
    assert TokenizingDataset(suggested(error), encoder, **options)[0].extras["words"] == ["Visit", "New York"]


def test_words_and_tags_as_pandas_writes_them(encoder, tmp_path):
    frame = pd.DataFrame(SENTENCES, columns=["words", "tags"])
    frame.to_csv(tmp_path / "a.csv")
    options = {"task": WordLabels("tags"), "classes": ["O", "B-LOC"]}
    (ours,), (expected,) = (
        batches(TokenizingDataset(own, encoder, **options), 99) for own in (tmp_path / "a.csv", frame)
    )
    assert (real(ours), real(ours, "labels")) == (real(expected), real(expected, "labels"))


@pytest.mark.parametrize("entry", [TokenizingDataset, TokenizingStream])
def test_squad(encoder, tmp_path, entry):
    answer = {"text": "Kit", "answer_start": 4}
    questions = [
        {"id": "1", "question": "Who?", "answers": [answer, answer]},
        {"id": "2", "question": "Why?", "answers": [], "is_impossible": True, "plausible_answers": [answer]},
    ]
    article = {"title": "t", "paragraphs": [{"context": "Now Kit ran.", "qas": questions}]}
    path = save(tmp_path, "a.json", json.dumps({"version": "v2.0", "data": [{"paragraphs": []}, article, article]}))
    (batch,) = batches(entry(path, encoder, task=AnswerSpans("answers"), keep=["id", "answers"]))
    assert batch.extras["id"] == ["1", "2"] * 2
    assert batch.extras["answers"][0] == {"text": ["Kit"] * 2, "answer_start": [4] * 2}
    start, end = batch["start_positions"], batch["end_positions"]
    assert (encoder.decode(batch["input_ids"][0, start[0] : end[0] + 1]), start[1], end[1]) == (" Kit", 0, 0)


def test_other_options_are_another_source(read, tmp_path):
    path = save(tmp_path, "a.csv", "text,x\nb,c\n")
    assert texts(read(path)) == ["b"]
    assert texts(read([Files(path, columns=["y", "text"]), path])) == ["x", "c", "b"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.csv", {"columns": "text"}, "a list with a different name"),
        ("a.csv", {"columns": ["text", "y"]}, "has a header with these very names"),
        ("a.csv", {"columns": ["text", "label"]}, "to rename the columns, pass .*skip_lines=1"),
        ("a.csv", {"columns": ["a", "b", "c"]}, "the 3 columns that columns= names"),
        ("a.csv", {"separator": "::"}, "one ASCII character"),
        ("a.csv", {"encoding": "klingon"}, "encoding takes a name"),
        ("a.csv", {"encoding": "ascii"}, "is not ascii"),
        ("a.csv", {"format": "xlsx"}, "format takes one of"),
        ("a.csv", {"skip_lines": 9}, "does not have skip_lines=9"),
        ("a.parquet", {"quotes": False}, "quotes= does not apply"),
    ],
)
def test_options_that_do_not_fit(read, tmp_path, name, options, message):
    with pytest.raises(ValueError, match=message):
        read(Files(save(tmp_path, name, "text,y\né,1\n"), **options))


def test_the_command_line_has_the_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path, "rows", "Title\na b\t1,500\nab\t2\n".encode("utf-16"))
    options = ["--separator", "tab", "--no-quotes", "--encoding", "utf-16", "--skip-lines", "1", "--decimal", ","]
    options += ["--input-format", "csv"]
    assert "--columns a,b" in CliRunner().invoke(app, ["inspect", "wordlevel", "rows", *options]).stderr
    options += ["--columns", "text,y"]
    assert json.loads(CliRunner().invoke(app, ["inspect", "wordlevel", "rows", "--json", *options]).stdout)["rows"] == 2
    command = ["encode", "wordlevel", "rows", "--labels", "y", "--out", "out", *options]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert TokenizingDataset("out", "wordlevel").labels.tolist() == [1.5, 2]
    assert "never overwritten" in CliRunner().invoke(app, [*command, "--decimal", "."]).stderr


@pytest.mark.parametrize(
    "cells", [["Well, no.", '"Yes, sir."'], ["One", "Two", "Three", '"Four"', '"Five"']], ids=["commas", "last rows"]
)
def test_the_rows_before_a_quote_show_that_it_is_text(read, tmp_path, cells):
    assert texts(read(save(tmp_path, "a.tsv", "text\ty\n" + "".join(f"{cell}\t0\n" for cell in cells)))) == cells


def test_a_quoted_cell_whose_lines_look_like_rows_is_not_split(read, tmp_path):
    cells = ['one\t0\nsay "two"', "three"]
    pd.DataFrame({"text": cells, "y": 1}).to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    with pytest.raises(ValueError, match="unclear whether the quotes"):
        read(tmp_path / "a.tsv")
    assert texts(read(Files(tmp_path / "a.tsv", quotes=True))) == cells


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", '"3","Oil","CCO rises"\n'),
        ("a.tsv", "gj04\t1\t\tCCO rises\n"),
        ("a.csv", "0,1,2,3,4,5,6,7,8,9,CCO rises\n"),
        ("a.csv", "\n# Exported\n# today\n\ntext,y\nCCO rises,1\n"),
        ("a.txt", "17\tCCO rises\t1\n"),
        ("a.smi", "ZINC01\tCCO\n"),
        ("a.smi", "1 CCO\n"),
        ("a.smi", "CCO,ethyl alcohol\n"),
        ("a.smi", '"CCO";"ethanol"\n'),
        ("a.smi", "# Solvents\nMy molecules\nStructure Name\nCCO ethanol\n"),
    ],
)
def test_following_the_refusals_leads_to_the_text(read, tmp_path, name, content):
    source = save(tmp_path, name, content)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"Files\(") as error:
            read(source)
        source = suggested(error)
        if source.options.columns or source.options.skip_lines == 3:
            break
    options = {"text": "smiles"} if name == "a.smi" else {}
    assert texts(read(source, **options)) == ["CCO" if options else "CCO rises"]


def test_a_smiles_file_is_read_as_it_is_on_request(read, tmp_path):
    assert texts(read(Files(save(tmp_path, "a.smi", "Na+.Cl- salt\n"), format="smi"))) == ["Na+.Cl-"]


@pytest.mark.parametrize(
    "content",
    [
        "My reviews\nFrom May\n\n" + "A slow film.\t0\n" * 3,
        "A slow film.\t0\t\n" * 3,
        "A slow film.\t0\n" * 20 + '"Two\nlines"\t1\nNo label\n',
    ],
    ids=["title", "last tab", "odd lines"],
)
def test_an_untidy_table_is_not_taken_for_plain_text(read, tmp_path, content):
    with pytest.raises(ValueError, match="looks like a label"):
        read(save(tmp_path, "a.txt", content))


@pytest.mark.parametrize("joint", ["", "\n\ufeff"])
def test_joined_fasta_files_do_not_merge_records(read, tmp_path, joint):
    with pytest.raises(ValueError, match="'>' that is not its first character"):
        read(save(tmp_path, "a.fa", f">one\nMKV{joint}>two\nGGS\n"))
    assert texts(read(save(tmp_path, "b.fa", ">one A>G\nMK\tV\n"))) == ["MKV"]


def sentences_in(source, encoder):
    return [
        (row.extras["words"], row.extras["tags"])
        for row in TokenizingDataset(source, encoder, task=WordLabels(), keep=["words", "tags"])
    ]


@pytest.mark.parametrize(("line_end", "between"), [("\r\r\n", ""), ("\n", "-DOCSTART- O")])
def test_where_conll_sentences_end(encoder, small_chunks, tmp_path, line_end, between):
    lines = [line for words, tags in SENTENCES for line in (*map("{} {}".format, words, tags), between)]
    assert sentences_in(save(tmp_path, "a.conll", line_end.join(lines)), encoder) == SENTENCES


@pytest.mark.parametrize(
    "content",
    [
        '0 Say O\n1 " X\n',
        '7 Say O\n8 " X\n',
        'Token NER_tag\nSay O\n" X\n',
        '\nMy little corpus\nSay O\n" X\n',
        'Say\tO\n""""\tX\n',
        '# text = Say "\n1\tSay\tsay\tO\t_\t_\t0\troot\t_\t_\n2\t"\t"\tX\t_\t_\t1\tpunct\t_\t_\n',
    ],
    ids=["from 0", "running numbers", "header", "title", "spreadsheet", "CoNLL-U"],
)
def test_the_call_that_a_conll_refusal_shows_settles_it(encoder, tmp_path, content):
    with pytest.raises(ValueError, match=r"Files\(") as error:
        sentences_in(save(tmp_path, "a.conll", content), encoder)
    assert sentences_in(suggested(error), encoder) == [(["Say", '"'], ["O", "X"])]


def test_a_conll_line_of_separators_does_not_join_sentences(encoder, tmp_path):
    with pytest.raises(ValueError, match="line 2 has nothing in its first column"):
        sentences_in(Files(save(tmp_path, "a.conll", "Say;O\n;\nGo;O\n"), separator=";"), encoder)


def test_a_short_row_between_two_quotes_does_not_merge_the_rows(read, tmp_path):
    with pytest.raises(ValueError, match="unclear whether the quotes"):
        read(save(tmp_path, "a.tsv", 'text\ty\n"Wait\t1\nRain\nand go"\t1\n'))


def test_a_quoted_cell_that_outlasts_the_sample(encoder, tmp_path):
    cells = ["line\n" * 60_000, "b"]
    pd.DataFrame({"y": 0, "text": cells}).to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    assert TokenizingDataset(tmp_path / "a.tsv", encoder, keep="text")[1].extras["text"] == "b"


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_the_header_of_a_joined_file_is_no_row(read, tmp_path, start):
    with pytest.raises(ValueError, match="header again among its rows"):
        read(save(tmp_path, "a.csv", f"{start}text,kind\na,b\n" * 2))
    assert texts(read(save(tmp_path, "b.csv", "text,kind\na,kind\ntext,b\n"))) == ["a", "text"]


@pytest.mark.parametrize("cell", ["3,12", "3|12", "[a]"])
def test_joined_classes_are_told_to_be_a_list(read, tmp_path, cell):
    with pytest.raises(ValueError, match="Write several classes as a list"):
        read(save(tmp_path, "a.tsv", f"text\ty\na\t{cell}\n"), labels="y", classes=[3, 12])


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("kind", [TokenizingDataset, TokenizingStream])
def test_each_whole_file_as_a_row(tmp_path, kind):
    for name, content in {
        "a.py": b"a\r\n\r\nb\r\n" * 30,
        "b.py": b"",
        "c.py": b" \n",
        "d.py": b"\xef\xbb\xbfab",
    }.items():
        (tmp_path / name).write_bytes(content)
    data = kind(Files(tmp_path / "*.py", format="document"), "wordlevel", keep=["text", "file"])
    assert [(item.extras["text"], item.extras["file"]) for item in data] == [
        ("a\n\nb\n" * 30, str(tmp_path / "a.py")),
        ("ab", str(tmp_path / "d.py")),
    ]
    with pytest.raises(ValueError, match="format='document'"):
        kind(tmp_path / "*.py", "wordlevel")
