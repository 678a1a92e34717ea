"""The rules that change the tokenizer itself, and not only how its rows are cut and padded."""

from tokdata.config.editing import edited, in_sequence, new_token, with_added_tokens
from tokdata.config.languages import code_id, with_source_language
from tokdata.config.library import Library
from tokdata.config.locate import Config
from tokdata.config.rules import Rules
from tokdata.config.special import is_conventional, named_in_rules


def overridden(config: Config, rules: Rules) -> Config:
    """The config under these rules. Its library is a new one only if they change it."""
    library = config.library
    split = rules.get("split_special_tokens")
    if split is not None and split != library.split_special_tokens:
        library = Library(library.config, split)

    named = named_in_rules(rules).values()
    new = [token for token in rules.get("add_tokens") or () if library.id_of(token) is None]
    tokens = [new_token(token, special=token in named or is_conventional(token)) for token in new]
    if tokens and config.before_add_tokens is None:
        config = config._replace(before_add_tokens=library.config)
    library = with_added_tokens(library, tokens)
    if rules.get("strip_whitespace"):
        library = _stripping(library)
    config = config._replace(library=library)
    return _in_languages(config, rules.get("src_lang"), rules.get("tgt_lang"))


def _stripping(library: Library) -> Library:
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    if library.normalizers[:1] != [strip]:
        library = edited(library, {"normalizer": in_sequence([strip, *library.normalizers], "normalizers")})
    # An added token is itself normalized before it is looked for, which would strip it too.
    spaced = [token for token in library.added_tokens if token.content != token.content.strip()]
    return with_added_tokens(library, [token._replace(normalized=False)._asdict() for token in spaced])


def _in_languages(config: Config, source: str | None, target: str | None) -> Config:
    if source is None and target is None:
        return config
    languages, library = config.model.languages, config.library
    if languages is None:
        raise ValueError(
            f"src_lang= and tgt_lang= are for NLLB and mBART, and the files of {config.name} do not say that it is "
            "one. Leave them out, or pass the model's folder or Hub id."
        )
    if source is not None:
        languages = languages._replace(source=source)
        library = with_source_language(library, languages)
    if target is not None:
        code_id(library, target)  # A misspelt code is an error now.
        languages = languages._replace(target=target)
    return config._replace(library=library, model=config.model._replace(languages=languages))
