"""A report's figures in words, for a page and for a terminal."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tokdata.core.messages import excerpt, listing, visible
from tokdata.report.view.page import render

Figures = dict[str, Any]
Facts = list[tuple[str, str]]
_BAR_WIDTH, _LISTED = 40, 8
_FINDINGS = {
    "unknown": "unknown text", "vanished": "vanished text", "empty": "no tokens", "special_text": "special-token text",
    "double_bos": "BOS twice",
}  # fmt: skip


class Bar(NamedTuple):
    label: str
    rows: int = 0
    share: float = 0
    is_over: bool = False
    limit: str = ""
    """The words on a line that is drawn above this bar."""


def _title(figures: Figures) -> str:
    name = figures["tokenizer"]["name"]
    if "tokens" not in figures:
        return f"{name}: no rows" if "rows" in figures else name
    windows = f" in {figures['items']:,} windows" * (figures["items"] != figures["rows"])
    return f"{name}: {figures['rows']:,} rows{windows}, {figures['tokens']:,} tokens"


def _bars(figures: Figures) -> list[Bar]:
    if "lengths" not in figures:
        return []
    lengths, bars = figures["lengths"], []
    limit, name = (
        (lengths["limit"], "max_length") if lengths["limit"] else (lengths["model_limit"], "the model's limit")
    )
    mark, tallest = f"{name}: {limit:,}" if limit else "", max(bin["rows"] for bin in lengths["histogram"])
    for bin in lengths["histogram"]:
        is_over, label = (
            bool(limit) and bin["from"] > limit,
            "-".join(f"{n:,}" for n in sorted({bin["from"], bin["to"]})),
        )
        bars.append(
            Bar(label, bin["rows"], max(bin["rows"] / tallest, 0.004 * bool(bin["rows"])), is_over, mark * is_over)
        )
        mark *= not is_over
    return bars + [Bar("", limit=mark)] * bool(mark)


def _rows(count: int, figures: Figures) -> str:
    return f"{count:,} row{'s' * (count != 1)} ({count / figures['rows']:.1%})" if count else "none"


def _findings(figures: Figures) -> Iterator[tuple[str, str]]:
    cut, too_long = figures["cut"], figures["lengths"]["past_model_limit"]
    yield "cut", _rows(cut["rows"], figures) + f", losing {cut['tokens']:,} tokens" * bool(cut["rows"])
    if too_long:
        yield "too long for the model", _rows(too_long, {"rows": figures["items"]})
    for key, name in _FINDINGS.items():
        finding = figures[key]
        yield name, _rows(finding["rows"], figures)
        if texts := finding.get("texts"):
            counts = ", ".join(f"{excerpt(entry['text'])} ×{entry['count']:,}" for entry in texts[:_LISTED])
            more = f" and {len(texts) - _LISTED:,} more" * (len(texts) > _LISTED)
            yield "", counts + more + (f", in the first {finding['counted_rows']:,}" if finding["counted_rows"] else "")
        yield from (("", f"row {entry['row']}: {entry['text']!r}") for entry in finding["examples"])


def _sections(figures: Figures) -> list[tuple[str, Facts]]:
    vocabulary, sections = figures["vocabulary"], []
    if "tokens" in figures:
        lengths, padding = figures["lengths"], figures["padding"]
        spread = ", ".join(f"{name} {lengths[name]:,}" for name in ("min", "median", "p99", "max"))
        scored = [("scored", f"{figures['scored']:.1%} of tokens")] if figures["scored"] is not None else []
        ways = {
            "fixed": f"fixed width of {padding['width']:,}", "longest": f"longest of {padding['batch_size']}",
            "by_length": "grouped by length", "packed": f"packed to {padding['pack_length']:,}",
        }  # fmt: skip
        sections += [
            ("Rows", [("tokens", spread), *_findings(figures), *scored]),
            ("Padding", [(name, f"{padding[key]:.1%}") for key, name in ways.items()]),
        ]
    else:
        rules = [(rule["name"], f"{rule['value']} ({rule['origin']})") for rule in figures["rules"]]
        sections.append(("Rules", [*rules, ("path", figures["tokenizer"]["path"])]))
    if characters := figures.get("characters"):
        sections.append(
            ("Common characters, each alone", [(k, repr(v) if v else "none") for k, v in characters.items()])
        )
    entries = [("entries", f"{vocabulary['size']:,} ({figures['tokenizer']['model']})")]
    entries += [("used", f"{vocabulary['used']:,}")] if "used" in vocabulary else []
    examples = f", such as {listing(vocabulary['unreachable_examples'][:4])}" * bool(vocabulary["unreachable"])
    sections.append(("Vocabulary", [*entries, ("unreachable", f"{vocabulary['unreachable']:,}{examples}")]))
    advice = [(entry["argument"], entry["why"]) for entry in figures.get("advice", ())]
    return sections + [("Advice", advice)] * bool(advice)


def report_html(figures: Figures, *, standalone: bool) -> str:
    return render(
        "report", title=_title(figures), bars=_bars(figures), sections=_sections(figures), standalone=standalone
    )


def report_text(figures: Figures) -> str:
    bars, lines = _bars(figures), [_title(figures)]
    lines += ["", "Tokens in a row, before any cut"] * bool(bars)
    margin = max((len(bar.label) for bar in bars), default=0)
    for bar in bars:
        drawn = ("░" if bar.is_over else "█") * max(round(bar.share * _BAR_WIDTH), bool(bar.rows))
        lines += [f"  {f' {bar.limit} ':-^{margin + _BAR_WIDTH}}"] * bool(bar.limit)
        lines += [f"  {bar.label:>{margin}} {drawn} {bar.rows:,}"] * bool(bar.label)
    for heading, facts in _sections(figures):
        margin = max(len(name) for name, _ in facts)
        between = "  # " if heading == "Advice" else "  "  # So that a whole line can be pasted.
        lines += [
            "",
            heading,
            *(f"  {name:<{margin * (heading != 'Advice')}}{between}{value}" for name, value in facts),
        ]
    return "\n".join(map(visible, lines))
