"""The language codes that NLLB and mBART put in their template."""

from typing import NamedTuple

from tokdata.config.editing import edited
from tokdata.config.library import Library, Spec
from tokdata.config.template import FIRST, SECOND, Slot, Template, post_processor_of, read_template
from tokdata.core.messages import suggestion

# For each `transformers` class: whether the code comes before the text, and the source language if none is named.
_CLASSES = {
    "NllbTokenizer": (True, "eng_Latn"),
    "MBart50Tokenizer": (True, "en_XX"),
    "MBartTokenizer": (False, "en_XX"),
}


class Languages(NamedTuple):
    tokenizer_class: str
    code_comes_first: bool
    source: str
    target: str | None


def declared_languages(kind: str, settings: Spec) -> Languages | None:
    """The languages of a tokenizer whose class is `kind`, or None if that class writes no codes."""
    if kind not in _CLASSES:
        return None
    comes_first, default = _CLASSES[kind]
    comes_first = comes_first and not settings.get("legacy_behaviour")
    return Languages(kind, comes_first, settings.get("src_lang") or default, settings.get("tgt_lang"))


def code_id(library: Library, code: str) -> int:
    token_id = library.id_of(code)
    if token_id is None:
        codes = [token.content for token in library.added_tokens]
        raise ValueError(f"The tokenizer has no language with the code {code!r}.{suggestion(code, codes)}")
    return token_id


def _template_in(language: str, library: Library, languages: Languages) -> Template:
    """The template of a single text in a language."""
    code, text, end = (Slot(slot, 0) for slot in (code_id(library, language), FIRST, code_id(library, "</s>")))
    return Template((code, text, end) if languages.code_comes_first else (text, end, code))


def target_template(library: Library, languages: Languages) -> Template:
    if languages.target is None:
        raise ValueError(
            "This tokenizer puts the code of its language into each target, and none is set. Pass tgt_lang=, which "
            f"is {languages.source!r} if the targets are in the same language as the sources."
        )
    return _template_in(languages.target, library, languages)


def with_source_language(library: Library, languages: Languages) -> Library:
    """The library with the source language in its template. A published tokenizer.json may have any code there."""
    template = _template_in(languages.source, library, languages)
    if template == read_template(library, pair=False, add_special_tokens=True):
        return library
    after_text = template.slots.index(Slot(FIRST, 0)) + 1
    for_pairs = Template((*template.slots[:after_text], Slot(SECOND, 0), *template.slots[after_text:]))
    return edited(library, {"post_processor": post_processor_of(library, template, for_pairs)})
