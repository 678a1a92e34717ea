"""Lost text: its warning, and the report's advice, which is followed here to the letter."""

import re
import warnings

import pytest
from datasets import ClassLabel, Dataset, Features, Value
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from tests.helpers.checks import batches, expects_loss
from tests.helpers.shapes import HUB
from tests.helpers.text import PROSE
from tests.report.test_views import HOSTILE, Page
from tokdata import (
    AnswerSpans,
    CausalLM,
    Collator,
    Completion,
    Encoder,
    TokdataWarning,
    TokenBatchSampler,
    TokenizingDataset,
    WordLabels,
)

SOLUBLE = ["CCO ", "c1ccccc1", "CC(=O)O  ", "CCN"] * 60 + ["C" * 100]
SALTS = ["[Na+].[Cl-]", "CC.O", "CCO"]


def report(source, tokenizer, **options):
    return TokenizingDataset(source, tokenizer, **options).report().to_dict()


def advice(source, tokenizer, **options):
    return {entry["argument"]: entry["why"] for entry in report(source, tokenizer, **options)["advice"]}


def followed(argument):
    return eval(f"dict({argument})")


def harm(figures):
    lost = [figures[fate]["rows"] for fate in ("unknown", "vanished")]
    return [figures["cut"]["rows"], figures["cut"]["tokens"], *lost, -figures["rows"]]


@expects_loss
@pytest.mark.parametrize(
    ("source", "tokenizer", "options"),
    [
        (SOLUBLE, "smiles", {}),
        (SOLUBLE, "smiles", {"max_length": 6}),
        (SOLUBLE, "smiles", {"task": CausalLM(), "padding": "longest"}),
        (SALTS, "smiles", {"add_tokens": ["[MASK]"]}),
        (["C[EOS]C", "CC"], "smiles", {}),
        (["a</s>b", "a"], "bytelevel", {"max_length": 6}),
        ([("C ", " N."), ("C", "N")], "smiles", {}),
        ({"q": ["C ", None, "N"], "a": ["O\n", "C", "C"]}, "smiles", {"task": Completion("a"), "on_missing": "skip"}),
        (PROSE, "bytelevel", {}),
        (PROSE, "bytelevel", {"max_length": 20}),
        (["a cat", "b ?"], "wordlevel", {}),
        (["a 龘 b😀c", "fine"], HUB["bert"], {}),
        (["f{x}\n", "fine"], HUB["t5"], {}),
    ],
)
def test_no_advice_makes_things_worse(source, tokenizer, options):
    before = report(source, tokenizer, **options)
    for argument in (entry["argument"] for entry in before["advice"]):
        if argument.startswith(("dataset.", "TokenBatchSampler")):
            dataset = TokenizingDataset(source, tokenizer, **options)
            assert len(eval(argument, {"dataset": dataset, "TokenBatchSampler": TokenBatchSampler}))
            continue
        dataset = TokenizingDataset(source, tokenizer, **options | followed(argument))
        assert batches(dataset, 99)
        after = dataset.report().to_dict()
        assert all(new <= old for new, old in zip(harm(after), harm(before), strict=True)), argument


@expects_loss
def test_only_rows_that_the_model_cannot_take_are_cut():
    rows = ["word " * 9] * 300 + ["word " * 400, "word " * 600]
    cut, windows = list(advice(rows, HUB["bert"]))[:2]
    assert report(rows, HUB["bert"], **followed(cut))["cut"] == {"rows": 1, "tokens": 90}
    assert report(rows, HUB["bert"], **followed(windows))["cut"] == {"rows": 0, "tokens": 0}
    assert "max_length" not in str(advice(rows[:-1], HUB["bert"]))


def test_outer_whitespace_is_stripped_and_no_molecule_that_fits_is_cut():
    source = {"smiles": SOLUBLE}
    found = report(source, "smiles")
    strip = "strip_whitespace=True"
    assert [entry["argument"] for entry in found["advice"]][:2] == [strip, 'padding="longest"']
    assert found["outer_whitespace"]["rows"] == found["unknown"]["rows"] == 120
    after = report(source, "smiles", **followed(strip))
    assert (after["unknown"]["rows"], after["outer_whitespace"]["rows"], strip in str(after["advice"])) == (0, 0, False)


@expects_loss
def test_stripping_keeps_a_users_transform_meaningful_spaces_and_the_places_of_answers():
    own = report(SOLUBLE, "smiles", transform=lambda row: {"text": "C" + row["text"]})
    assert (own["outer_whitespace"]["rows"], "transform" in str(own["advice"])) == (120, False)
    (strip,) = (argument for argument in advice(["\tC "], "smiles", add_tokens=[" "]) if "transform" in argument)
    assert followed(strip)["transform"]({"text": "\tC "}) == {"text": "C "}
    rows = [{"question": "C", "context": " NO ", "answers": {"text": ["O"], "answer_start": [2]}}]
    task = AnswerSpans("answers")
    assert "strip_whitespace=True" in advice(rows, "smiles", task=task)
    item = TokenizingDataset(rows, "smiles", task=task, strip_whitespace=True)[0]
    assert item["input_ids"][item["start_positions"]] == 27


def test_lost_characters_are_added_after_any_that_were_passed():
    argument = 'add_tokens=["[MASK]", ".", "a"]'
    assert "resize_token_embeddings" in advice([*SALTS, "C "], "smiles", add_tokens=["[MASK]"])[argument]
    assert report(SALTS, "smiles", **followed(argument))["unknown"]["rows"] == 0
    assert Encoder("smiles", **followed(argument)).mask_id == Encoder("smiles", add_tokens=["[MASK]"]).mask_id


def test_no_character_is_added_that_would_break_a_word():
    assert list(advice(["a 龘 b😀c"], HUB["bert"])) == ['add_tokens=["龘"]']
    assert "add_tokens" not in str(advice(["f{x}"], HUB["t5"])) + str(advice(["a c cat"], "wordlevel"))


def warnings_of(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
    return [str(warning.message) for warning in caught if warning.category is TokdataWarning]


@pytest.mark.parametrize("options", [{}, {"task": CausalLM()}, {"return_offsets_mapping": True}])
def test_the_first_unknown_text_draws_one_warning_with_a_remedy(options):
    dataset = TokenizingDataset(["CC"] * 300 + SALTS * 9, "smiles", add_tokens=["[MASK]"], **options)
    (message,) = warnings_of(lambda: batches(dataset) + batches(dataset))
    assert "Row 300 " in message
    (argument,) = re.findall(r"add_tokens=\[.*\](?=;)", message)
    assert followed(argument) == {"add_tokens": ["[MASK]", "a", "."]}
    assert batches(TokenizingDataset(SALTS, "smiles", **followed(argument)))


@pytest.mark.parametrize(
    ("tokenizer", "rows", "remedy"),
    [
        ("smiles", ["CC", "CCO "], "strip_whitespace=True"),
        ("wordlevel", [("a", "b")] * 300 + [("a", "cat")], "Clean the text"),
        (HUB["bert"], ["a [UNK]"] * 300 + ["[UNK] b😀c"], "Clean the text"),
        ("bytelevel", ["a", "a b"], 'add_tokens=[" "]'),
    ],
)
def test_the_remedy_suits_the_loss(tokenizer, rows, remedy):
    (message,) = warnings_of(lambda: batches(TokenizingDataset(rows, tokenizer)))
    assert f"Row {len(rows) - 1} " in message
    assert remedy in message


@pytest.mark.parametrize(("tokenizer", "text"), [("smiles", "C[UNK][UNK]"), (HUB["t5"], "a <unk> b<unk>")])
def test_a_typed_unknown_token_is_no_loss_and_is_not_read_again(tokenizer, text, monkeypatch):
    encoder = Encoder(tokenizer)
    monkeypatch.setattr("tokdata.tokenize.whole_rows.WholeRows.lost_text", None)
    assert encoder([text])["input_ids"].tolist()[0].count(encoder.unk_id) == 2
    monkeypatch.undo()
    found = report([text], encoder)
    assert (found["unknown"]["rows"], found["special_text"]["rows"]) == (0, 1)
    assert "split_special_tokens" not in str(found["advice"])


def test_the_batch_view_shows_class_names():
    features = Features({"text": Value("string"), "y": ClassLabel(names=["sour", "sweet"])})
    declared = TokenizingDataset(Dataset.from_dict({"text": ["a"], "y": [1]}, features), "wordlevel", labels="y")
    for batch in [*batches(declared), *batches(declared, num_workers=1), declared.collate([declared[0]])]:
        assert "label sweet" in Page(batch).text
    gap = Collator("wordlevel", labels="y", classes=["sour"], on_missing="keep")([{"text": "a", "y": None}])
    assert "label -100" in Page(gap).text
    tagger = Collator("wordlevel", task=WordLabels("tags"), classes=["O", "B-PER"])
    assert Page(tagger([{"words": ["a", "b"], "tags": ["B-PER", "O"]}])).of_kind("scored") == ["a/B-PER", "b/O"]


def test_class_names_stay_text():
    rows = [{"text": "a", "y": name, "words": ["a"], "tags": [name]} for name in HOSTILE]
    for options in ({"labels": "y"}, {"task": WordLabels("tags")}):
        page = Page(Collator("wordlevel", classes=HOSTILE, **options)(rows))
        assert HOSTILE[0] in page.text
        assert not {"script", "onclick"} & (page.tags | page.attributes)
        assert "\x1b" not in page.text


def atom_tokenizer():
    atoms = ["[UNK]", "[PAD]", "C", "s", "[C@@H]", "[Na+]"]
    tokenizer = Tokenizer(models.WordLevel({atom: number for number, atom in enumerate(atoms)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"\[[^\]]+]|Br?|Cl?|."), "isolated")
    return tokenizer


@pytest.mark.parametrize(
    ("row", "tokens"), [("C[se]Br[se]", ["[se]", "Br"]), ("CF", ["F"]), ("CN", []), ("C[", []), ("C[se]a", ["[se]"])]
)
def test_whole_atoms_are_advised_and_nothing_that_would_cut_one(row, tokens):
    rows = ["C[C@@H]", "[Na+]", row]
    dataset = TokenizingDataset(rows, atom_tokenizer())
    (message,) = warnings_of(lambda: batches(dataset))
    expected = [{"add_tokens": tokens}] if tokens else []
    assert list(map(followed, re.findall(r"add_tokens=\[.*\](?=;)", message))) == expected
    assert [followed(own) for own in advice(rows, atom_tokenizer()) if "add_tokens" in own] == expected
    assert dataset.report().missing_tokens == tokens
