"""CSV files as people save them."""

import pytest

from tests.helpers.checks import expects_loss
from tokdata import TokenizingDataset

pytestmark = expects_loss
CLEAN = 'text,y,id\n007,1.5,001\nNA,2,002\n"a,""b""\nc",-3,010\n1e5,4e0,100\n'


@pytest.fixture
def read(tmp_path):
    """A function that saves a file, and gives its texts, its labels and its kept column "id"."""

    def read(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        dataset = TokenizingDataset(path, "bytelevel", **options)
        batch = dataset.collate(dataset[:])
        labels = batch["labels"].tolist() if "labels" in batch else None
        return dataset.encoder.decode(batch["input_ids"]), labels, batch.extras.get("id")

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n").replace("\r\nc", "\nc"),
        CLEAN.rstrip(),
        "\n,,\n" + CLEAN.replace("NA", "\n,,\n  \nNA") + ",,\n\n",
        CLEAN.replace("text,y,id", 'TEXT, Y ,"Id"'),
        CLEAN.replace(",", ";").replace("a;", "a,").replace("1.5", "1,5"),
        CLEAN.replace(",", "\t").replace("a\t", "a,"),
        CLEAN.replace("\n", ",\n").replace(",\nc", "\nc"),
    ],
    ids=["clean", "bom", "crlf", "no last newline", "empty rows", "header", "semicolons", "tabs", "last comma"],
)
def test_variants_equal_the_clean_file(read, content):
    assert read(content, labels="y", keep="id") == (
        ["007", "NA", 'a,"b"c', "1e5"], [1.5, 2, -3, 4], ["001", "002", "010", "100"],
    )  # fmt: skip


def test_numbers_and_gaps(read):
    content = "smiles,y,id\nC,1,7\nO,,8\nN,NA,9\n"
    assert read(content, labels="y", keep="id", on_missing="keep") == (["C", "O", "N"], [1, -100, -100], [7, 8, 9])
    assert read("s,y\nC,True\nO,FALSE\n", labels="y")[1] == [1, 0]
    assert read("s,y\nC,none\nO,1\n", labels="y", classes=["1", "none"])[1] == [1, 0]
    assert read("s,y\nC,1.10\nO,1.1\n", labels="y", classes=["1.1", "1.10"])[1] == [1, 0]
    assert read('text,y\n"",1\n', labels="y")[0] == [""]
    assert read("text,y\n", labels="y") == ([], [], None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("My data\ntext,y\na,1\n", "title above the header"),
        ("My data,\ntext,y\na,1\n", "starts with a title"),
        ("text,y\na,1\ncafé,2\n".encode("cp1252"), r"not UTF-8 \(line 3\)"),
        ("text,y\na,1\n".encode("utf-16"), "not UTF-8"),
        ('y,text\n1,a\n2,"open\n3,b\n', "line 3: a cell opens with a quote"),
        ('y,text\n1,"Hi" she said\n', "line 2: a cell opens with a quote"),
        ("text,y\na,b,1\n", "quote cells that hold ','"),
        ("text,y\n,1\n", "Row 0 has no text"),
        ("text,y\na,1\nb,2\nc,3\nd,?\n", "row 3 .* not a number"),
        ("text;y\na;1.234\nb;2,5\n", "row 1 .* not a number written like"),
        ("text,y\na,−1\nb,(2)\n", "not a number written like"),
        ("text,text,y\na,b,1\n", "Several columns"),
        ("", "is empty"),
    ],
)
def test_what_is_unclear_names_its_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, labels="y")


def test_an_unknown_ending_and_an_absent_file(read, tmp_path):
    with pytest.raises(ValueError, match=r"does not end in one of \.csv"):
        read("{}", name="data.xlsx")
    with pytest.raises(FileNotFoundError, match="is not a file"):
        TokenizingDataset(tmp_path / "absent.csv", "smiles")
