"""A report's figures in words, for a page and for a terminal."""

from typing import Any, NamedTuple

from tokdata.core.messages import excerpt, listing, visible
from tokdata.report.view.page import render

Figures = dict[str, Any]
Facts = list[tuple[str, str]]
"""The lines of one section, each as a name and a value."""
_BAR_WIDTH = 40
_LEAST_SHARE = 0.004
"""A bar with any rows is drawn at least this long, so that it can be seen."""
_LISTED = 8
_FINDINGS = {
    "unknown": "unknown text", "vanished": "vanished text", "outer_whitespace": "lost outer whitespace",
    "empty": "no tokens", "special_text": "special-token text", "double_bos": "BOS twice",
}  # fmt: skip


class Bar(NamedTuple):
    """One bar of the histogram of lengths."""

    label: str
    rows: int = 0
    share: float = 0
    """Its length, as a fraction of the longest bar's."""
    is_over: bool = False
    """Whether its rows are longer than the limit."""
    limit: str = ""
    """The words on a line that is drawn above this bar."""


def _title(figures: Figures) -> str:
    name = figures["tokenizer"]["name"]
    if "tokens" not in figures:
        return f"{name}: no rows" if "rows" in figures else name
    windows = f" in {figures['items']:,} windows" if figures["items"] != figures["rows"] else ""
    return f"{name}: {figures['rows']:,} rows{windows}, {figures['tokens']:,} tokens"


def _bars(figures: Figures) -> list[Bar]:
    """The histogram, with the limit marked above the first bar that passes it, or else at the end."""
    if "lengths" not in figures:
        return []
    lengths = figures["lengths"]
    limit = lengths["limit"] or lengths["model_limit"]
    tallest = max(bucket["rows"] for bucket in lengths["histogram"])
    bars = []
    for bucket in lengths["histogram"]:
        label = f"{bucket['from']:,}"
        if bucket["to"] != bucket["from"]:
            label += f"-{bucket['to']:,}"
        share = max(bucket["rows"] / tallest, _LEAST_SHARE) if bucket["rows"] else 0.0
        bars.append(Bar(label, bucket["rows"], share, is_over=bool(limit) and bucket["from"] > limit))
    if not limit:
        return bars

    mark = f"max_length: {limit:,}" if lengths["limit"] else f"the model's limit: {limit:,}"
    for place, bar in enumerate(bars):
        if bar.is_over:
            bars[place] = bar._replace(limit=mark)
            return bars
    return [*bars, Bar("", limit=mark)]


def _rows(count: int, total: int) -> str:
    """A count of rows in words, such as "3 rows (1.5%)"."""
    if not count:
        return "none"
    noun = "row" if count == 1 else "rows"
    return f"{count:,} {noun} ({count / total:.1%})"


def _lost_texts(finding: Figures) -> str:
    """The most frequent of the characters or words that are lost, with their counts."""
    texts = finding["texts"]
    line = ", ".join(f"{excerpt(entry['text'])} ×{entry['count']:,}" for entry in texts[:_LISTED])
    if len(texts) > _LISTED:
        line += f" and {len(texts) - _LISTED:,} more"
    if finding["counted_rows"]:
        line += f", in the first {finding['counted_rows']:,}"
    return line


def _row_facts(figures: Figures) -> Facts:
    """The rows' lengths, and each thing that can be wrong with a row, with examples."""
    lengths = figures["lengths"]
    title = f"tokens in {lengths['output']}" if "output" in lengths else "tokens"
    facts = [(title, ", ".join(f"{name} {lengths[name]:,}" for name in ("min", "median", "p99", "max")))]
    cut = _rows(figures["cut"]["rows"], figures["rows"])
    if figures["cut"]["rows"]:
        cut += f", losing {figures['cut']['tokens']:,} tokens"
    facts.append(("cut", cut))
    if lengths["past_model_limit"]:
        facts.append(("too long for the model", _rows(lengths["past_model_limit"], figures["items"])))
    for key, name in _FINDINGS.items():
        finding = figures[key]
        facts.append((name, _rows(finding["rows"], figures["rows"])))
        if finding.get("texts"):
            facts.append(("", _lost_texts(finding)))
        facts += [("", f"row {entry['row']}: {entry['text']!r}") for entry in finding["examples"]]
    if figures["scored"] is not None:
        facts.append(("scored", f"{figures['scored']:.1%} of tokens"))
    return facts


def _padding_facts(padding: Figures) -> Facts:
    """The share of pads under each way of batching."""
    ways = {
        "fixed": f"fixed width of {padding['width']:,}",
        "longest": f"longest of {padding['batch_size']}",
        "by_length": "grouped by length",
        "packed": f"packed to {padding['pack_length']:,}",
    }
    return [(name, f"{padding[key]:.1%}") for key, name in ways.items() if key in padding]


def _vocabulary_facts(figures: Figures) -> Facts:
    vocabulary = figures["vocabulary"]
    facts = [("entries", f"{vocabulary['size']:,} ({figures['tokenizer']['model']})")]
    if "used" in vocabulary:
        facts.append(("used", f"{vocabulary['used']:,}"))
    unreachable = f"{vocabulary['unreachable']:,}"
    if vocabulary["unreachable"]:
        unreachable += f", such as {listing(vocabulary['unreachable_examples'][:4])}"
    return [*facts, ("unreachable", unreachable)]


def _sections(figures: Figures) -> list[tuple[str, Facts]]:
    """Each section's heading and facts. A report with no rows to count shows the rules in their place."""
    if "tokens" in figures:
        sections = [("Rows", _row_facts(figures)), ("Padding", _padding_facts(figures["padding"]))]
    else:
        rules = [(rule["name"], f"{rule['value']} ({rule['origin']})") for rule in figures["rules"]]
        sections = [("Rules", [*rules, ("path", figures["tokenizer"]["path"])])]
    if figures.get("characters"):
        fates = [(fate, repr(chars) if chars else "none") for fate, chars in figures["characters"].items()]
        sections.append(("Common characters, each alone", fates))
    sections.append(("Vocabulary", _vocabulary_facts(figures)))
    if figures.get("advice"):
        sections.append(("Advice", [(entry["argument"], entry["why"]) for entry in figures["advice"]]))
    return sections


def report_html(figures: Figures, *, standalone: bool) -> str:
    """The report as HTML: a whole page if `standalone`, and otherwise a fragment for a notebook."""
    return render(
        "report", title=_title(figures), bars=_bars(figures), sections=_sections(figures), standalone=standalone
    )


def _histogram_lines(bars: list[Bar]) -> list[str]:
    margin = max(len(bar.label) for bar in bars)
    lines = []
    for bar in bars:
        if bar.limit:
            lines.append(f"  {f' {bar.limit} ':-^{margin + _BAR_WIDTH}}")
        if bar.label:
            block = "░" if bar.is_over else "█"
            width = max(round(bar.share * _BAR_WIDTH), 1) if bar.rows else 0
            lines.append(f"  {bar.label:>{margin}} {block * width} {bar.rows:,}")
    return lines


def report_text(figures: Figures) -> str:
    """The report for a terminal."""
    lines = [_title(figures)]
    bars = _bars(figures)
    if bars:
        lines += ["", "Tokens in a row, before any cut", *_histogram_lines(bars)]
    for heading, facts in _sections(figures):
        lines += ["", heading]
        if heading == "Advice":  # The reason is written as a comment, so that a whole line can be pasted into code.
            lines += [f"  {argument}  # {why}" for argument, why in facts]
        else:
            margin = max(len(name) for name, _ in facts)
            lines += [f"  {name:<{margin}}  {value}" for name, value in facts]
    return "\n".join(map(visible, lines))
