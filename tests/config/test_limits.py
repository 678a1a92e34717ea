"""The stated limits on a chat template's work and on widths."""

import tracemalloc
from datetime import datetime

import pytest

from tests.helpers.chats import chat, chat_tokenizer
from tests.helpers.checks import real
from tokdata import Chat, Collator, Encoder, Seq2Seq, TokenizingDataset, TokenizingStream
from tokdata.chat import limits as template_limits
from tokdata.chat import template as chat_template
from tokdata.config.settings import MAX_WIDTH

PLAIN = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
STEPS, TEXT, DEPTH, NUMBER = "takes more than .* steps", "characters of text", "more than 64 deep", "4,096 bits"


def repeated(start, step):
    """A template that sets `n.x` to `start`, and then to the expression `step` 99 times."""
    return f"{{% set n = namespace(x={start}) %}}{{% for i in range(99) %}}{{% set n.x = {step} %}}{{% endfor %}}"


ENDLESS = [
    ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", STEPS),
    ("{% set s = 'a' * 9999 %}{% for i in s %}{% for j in s if false %}{% endfor %}{% endfor %}", STEPS),
    ("{% set s = 'a' * 999 %}{% for i in s|select %}{% for j in s|select %}{% endfor %}{% endfor %}", STEPS),
    ("{% for i in range(999) %}{{ range(999)|sum }}{% endfor %}", STEPS),
    ("{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(50) }}", STEPS),
    ("{% set s = 'a' * 999 %}{% for i in s recursive %}{{ loop(s) if loop.depth < 4 }}{% endfor %}", STEPS),
    ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", DEPTH),
    ("{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}", DEPTH),
    ("{% block b %}{{ self.b() }}{% endblock %}", DEPTH),
    ("{{ 'a' * 10**12 }}", TEXT),
    ("{{ 10**12 * [0] }}", TEXT),
    ("{{ 'a'|center(1000000000000) }}", TEXT),
    ("{{ 'a'.ljust(10**12) }}", TEXT),
    ("{% for i in range(9999) %}{{ 'a' * 999 }}{% endfor %}", TEXT),
    ("{% set unused %}{% for i in range(9999) %}" + "a" * 999 + "{% endfor %}{% endset %}", TEXT),
    (repeated("'a'", "n.x + n.x"), TEXT),
    (repeated("'a'", "n.x ~ n.x"), TEXT),
    (repeated("[0]", "n.x + n.x"), TEXT),
    (repeated("'a'", "n.x|replace('a', 'aa')"), TEXT),
    (repeated("'a'", "''.join([n.x, n.x])"), TEXT),
    (repeated("'a'", "'%s%s' % (n.x, n.x)"), TEXT),
    (repeated("3", "n.x * n.x"), NUMBER),
    ("{{ 9 ** 9999999999 }}", NUMBER),
]


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(template_limits, "BASE_STEPS", 20_000)
    monkeypatch.setattr(chat_template, "MAX_ROW_BYTES", 1 << 16)


@pytest.mark.parametrize(("template", "message"), ENDLESS, ids=range(len(ENDLESS)))
def test_a_template_that_does_not_end_is_refused(low_limits, template, message):
    with pytest.raises(ValueError, match=f"^The chat template .*{message}"):
        Collator("wordlevel", task=Chat(), chat_template=template + PLAIN)


def test_the_stated_limits_hold_for_each_row():
    def rows(fault):
        template = "{% if messages|length > 2 %}" + fault + "{% endif %}" + PLAIN
        return TokenizingDataset([chat(*"ab"), chat(*"abab")], "wordlevel", task=Chat(), chat_template=template)

    with pytest.raises(ValueError, match=r"Row 1 cannot be rendered: .* more than 1,00\d,\d+ steps"):
        rows(ENDLESS[0][0])
    with pytest.raises(ValueError, match=r"Row 1 cannot be rendered: .* more than 134,217,728 characters"):
        rows("{{ 'a' * 10**9 }}")


def test_the_limits_grow_with_the_conversation(low_limits):
    quadratic = PLAIN.replace("{{ m.content }}", "{% for other in messages %}{% endfor %}{{ m.content }}")
    batch = Collator("wordlevel", task=Chat(), chat_template=quadratic)([chat(*"ab" * 1500)])
    assert batch["input_ids"].tolist() == [[5, 1, 6, 1] * 1500]

    by_character = PLAIN.replace("{{ m.content }}", "{% for letter in m.content %}{{ letter }}{% endfor %}")
    long = [chat("a " * 2**17, "b")]
    with pytest.raises(ValueError, match="raise max_row_bytes"):
        Collator("wordlevel", task=Chat(), chat_template=by_character)(long)
    batch = Collator("wordlevel", task=Chat(), chat_template=by_character, max_row_bytes=2**19)(long)
    assert batch["input_ids"].tolist() == [[5] * 2**17 + [1, 6, 1]]


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages|reverse %}{{ loop.length }}{{ loop.last }}{{ loop.cycle(1, 2) }}{% endfor %}",
        "{% for m in messages if m.role == 'user' %}{{ m }}{% break %}{% else %}none{% endfor %}",
        "{% for x in [[['a']], 'b'] recursive %}{{ x if x is string else loop(x) }}{% endfor %}",
        "{% for x in absent %}{% else %}{{ absent }}{{ none }}{{ 2 ** -1 }}{{ 1.5 * 2 }}{{ '-' * 3 }}{% endfor %}",
        "{% filter indent(width=2, first=true) %}a\nb{% endfilter %}{% set x | center(5) %}a{% endset %}{{ x }}",
        "{% macro f() %}<{{ caller() }}>{% endmacro %}{% call f() %}{{ '{}%d'.format(1) % 2 }}{% endcall %}",
        "{{ ['a']|map('center', 3)|join('|') }}{{ 'a'.zfill(3) ~ (1 + 2) }}{{ dict(context=1, function=2) }}",
        "{% autoescape true %}<{{ '<' }}{{ '<'|safe }}{{ messages|first ~ '>'|safe }}{% endautoescape %}",
        "{% set d = {'items': 1, 'role': 2} %}{{ d.role }}{{ d.items()|list }}{{ d['items'] }}{{ d.absent }}",
    ],
)
def test_counting_changes_nothing_that_a_template_writes(template):
    tokenizer, _ = chat_tokenizer("chatml")
    tokenizer.chat_template = template + tokenizer.chat_template
    expected = tokenizer.apply_chat_template(chat(*"aba"), add_generation_prompt=True, return_dict=False)
    assert real(Encoder(tokenizer).prompts(chat(*"aba"))) == [expected]


def test_a_dataset_keeps_its_date_and_prompts_take_todays(no_held_items, monkeypatch):
    class Clock:
        today = datetime(2030, 1, 31)

        @classmethod
        def now(cls):
            return cls.today

    monkeypatch.setattr(chat_template, "datetime", Clock)
    encoder = Encoder("wordlevel", chat_template="{{ 'ab ' * strftime_now('%m')|int }}" + PLAIN)
    packed = TokenizingDataset([chat("a", "b")], encoder, task=Chat()).pack(5)
    assert real(encoder.prompts(chat("a"))) == [[7, 5, 1]]
    Clock.today = datetime(2030, 2, 1)
    assert packed[0]["input_ids"].tolist() == [7, 5, 1, 6, 1]
    assert real(encoder.prompts(chat("a"))) == [[7, 7, 5, 1]]


def saved_padding(strategy, multiple=None):
    names = {"pad_id": 0, "pad_type_id": 0, "pad_token": "<s>"}
    return {"strategy": strategy, "direction": "Right", "pad_to_multiple_of": multiple, **names}


def test_a_width_past_the_limit_is_refused(config_file):
    past = MAX_WIDTH + 1
    attempts = [
        lambda: Encoder("wordlevel", padding="max_length", max_length=past),
        lambda: Encoder("smiles", max_length=past),  # Its file pads to the length that it cuts to.
        lambda: Encoder("wordlevel", pad_to_multiple_of=past),
        lambda: Encoder(config_file(padding=saved_padding({"Fixed": 2**63}))),
        lambda: Encoder(config_file(padding=saved_padding("BatchLongest", 2**40))),
        lambda: Encoder(
            config_file("wordlevel", {"tokenizer_config.json": {"model_max_length": past}}), padding="max_length"
        ),
        lambda: Collator("wordlevel", task=Seq2Seq("y", max_length=past), padding="max_length", max_length=8),
        lambda: TokenizingDataset(["a"], "wordlevel").pack(past),
        lambda: TokenizingStream(["a"], "wordlevel").pack(past),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match="16,777,216"):
            attempt()


def test_a_files_absurd_values_can_be_overridden(config_file):
    cut = {"max_length": 2**64 - 1, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    path = config_file(padding=saved_padding({"Fixed": 2**40}, 2**40), truncation=cut)
    with pytest.raises(ValueError, match="Pass max_length= or truncation=False"):
        Encoder(path, padding=False)
    assert Encoder(path, padding=False, truncation=False)("C")["input_ids"].tolist() == [[2, 22, 3]]


def test_widths_of_millions_work():
    batch = Encoder("wordlevel", padding="max_length", max_length=4_000_000)("a b")
    assert (batch["input_ids"].shape, batch["attention_mask"].sum()) == ((1, 4_000_000), 2)
    assert TokenizingDataset(["a b", "ab"], "wordlevel").pack(MAX_WIDTH).lengths.tolist() == [3]


def test_a_huge_max_length_that_pads_nothing_costs_no_memory():
    dataset = TokenizingDataset(["a b"], "wordlevel", max_length=2**31 - 1)
    tracemalloc.start()
    try:
        assert dataset.report().to_dict()["tokens"] == 2
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()
