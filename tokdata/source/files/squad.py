"""SQuAD's own JSON, in which articles hold paragraphs, and paragraphs hold questions."""

from typing import Any


def are_articles(rows: list[Any]) -> bool:
    for row in rows:
        paragraphs = row.get("paragraphs") if isinstance(row, dict) else None
        if paragraphs != []:  # An article whose paragraphs have all been filtered out shows nothing.
            return isinstance(paragraphs, list) and isinstance(paragraphs[0], dict) and "qas" in paragraphs[0]
    return False


def questions_of(articles: list[Any], path: object) -> list[dict[str, Any]]:
    """A row for each question, with the columns that SQuAD has on the Hub."""
    rows = []
    for number, article in enumerate(articles):
        try:
            for paragraph in article["paragraphs"]:
                shared = {"title": article.get("title"), "context": paragraph["context"]}
                rows += [shared | question | {"answers": _answers(question)} for question in paragraph["qas"]]
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} starts as SQuAD does, but its article {number} does not have that layout ({error!r}). Each "
                "needs paragraphs with a context and qas, and each answer needs a text and an answer_start."
            ) from None
    return rows


def _answers(question: dict[str, Any]) -> dict[str, list[Any]] | None:
    """None if they are withheld, as in a test set. A question that cannot be answered has empty lists."""
    answers = [] if question.get("is_impossible") else question.get("answers")
    if answers is None:
        return None
    return {key: [answer[key] for answer in answers] for key in ("text", "answer_start")}
