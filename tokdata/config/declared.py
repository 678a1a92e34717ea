"""What `tokenizer_config.json` and the files beside it declare about the tokenizer, as changes to its config.

`transformers` applies these when it loads a folder, so the model was trained with them.
"""

from collections.abc import Iterator
from typing import Any

from tokdata.config.editing import edited, in_sequence, new_token, with_added_tokens
from tokdata.config.library import Library, Spec
from tokdata.config.model import NAMED_ROLES, tokenizer_class, tokenizer_settings
from tokdata.config.model_files import ModelFiles

# These classes take tokenizer.json as it is. Their files may still hold settings, which have never had any effect.
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_CLASSES_WITH_A_LOWERCASE_STEP = ("Albert", "DebertaV2", "FNet", "RemBert", "XLNet")
_CLASSES_WITH_A_SPACE_MARKER = ("Llama", "CodeLlama", "XLMRoberta", "Camembert")
_BERT_OPTIONS = {
    "do_lower_case": "lowercase", "strip_accents": "strip_accents", "tokenize_chinese_chars": "handle_chinese_chars",
}  # fmt: skip


def as_declared(library: Library, files: ModelFiles) -> Library:
    """The library with the declared case, prefix space and added tokens."""
    settings = tokenizer_settings(files)
    kind = tokenizer_class(settings)
    if not kind.startswith(_GENERIC_CLASSES):
        library = edited(library, _case(library, settings, kind))
        if isinstance(wanted := settings.get("add_prefix_space"), bool):
            if kind.startswith(_CLASSES_WITH_A_SPACE_MARKER):
                library = edited(library, prefix_marker(library, wanted, settings.get("legacy") is not False))
            else:
                library = edited(library, byte_level_prefix(library, wanted))
    return with_added_tokens(library, _added_tokens(library, files, settings))


def _case(library: Library, settings: Spec, kind: str) -> Spec:
    """The normalizer that `do_lower_case` and BERT's two other options ask for, if the config's is another."""
    options = {option: settings[key] for key, option in _BERT_OPTIONS.items() if isinstance(settings.get(key), bool)}
    steps = [step | options if step["type"] == "BertNormalizer" else step for step in library.normalizers]
    if "lowercase" in options and kind.startswith(_CLASSES_WITH_A_LOWERCASE_STEP):
        lowercase = {"type": "Lowercase"}
        if not options["lowercase"]:
            steps = [step for step in steps if step != lowercase]
        elif lowercase not in steps:
            steps = [lowercase, *steps]
    return {} if steps == library.normalizers else {"normalizer": in_sequence(steps, "normalizers")}


def byte_level_prefix(library: Library, wanted: bool) -> Spec:
    """The components with which a byte-level tokenizer does, or does not, put a space before each text."""
    option = {"add_prefix_space": wanted}
    steps = [step | option if step["type"] == "ByteLevel" else step for step in library.pre_tokenizers]
    if steps == library.pre_tokenizers:
        return {}
    # The post-processor trims spaces from offsets, and must know that the first space is not in the text.
    processors = [step | option if "add_prefix_space" in step else step for step in library.processors]
    return {
        "pre_tokenizer": in_sequence(steps, "pretokenizers"),
        "post_processor": in_sequence(processors, "processors"),
    }


def prefix_marker(library: Library, wanted: bool, after_added_tokens_too: bool) -> Spec:
    """The same for a tokenizer that writes a space as "▁". Older configs add it in the normalizer."""
    normalizers = [step for step in library.normalizers if wanted or step["type"] != "Prepend"]
    scheme = "never"
    if wanted:
        scheme = "always" if after_added_tokens_too else "first"
    steps = []
    for step in library.pre_tokenizers:
        differs = step["type"] == "Metaspace" and (step["prepend_scheme"] != "never") != wanted
        steps.append(step | {"prepend_scheme": scheme} if differs else step)
    if (normalizers, steps) == (library.normalizers, library.pre_tokenizers):
        return {}
    return {"normalizer": in_sequence(normalizers, "normalizers"), "pre_tokenizer": in_sequence(steps, "pretokenizers")}


def _added_tokens(library: Library, files: ModelFiles, settings: Spec) -> Iterator[Spec]:
    """The declared tokens, in the order in which `transformers` gives ids to those that are new."""
    special = list(_special_tokens(settings))
    known = {token.content for token in library.added_tokens}
    if "added_tokens_decoder" in settings:
        by_id = sorted(settings["added_tokens_decoder"].items(), key=lambda entry: int(entry[0]))
        numbered = [_token(declared, special=bool(declared.get("special"))) for _, declared in by_id]
    else:  # An older file, which maps each token to its id.
        ids = files.get("added_tokens.json", {})
        special_contents = {token["content"] for token in special}
        new = [content for content in sorted(ids, key=ids.__getitem__) if content not in known]
        numbered = [new_token(content, special=content in special_contents) for content in new]
    yield from numbered
    known |= {token["content"] for token in numbered}
    yield from (token for token in special if token["content"] not in known)


def _special_tokens(settings: Spec) -> Iterator[Spec]:
    """First those with one of the usual roles, then those with a role of the model's own, and then the rest."""
    own_roles = [key for key in settings if key.endswith("_token") and key not in NAMED_ROLES]
    others = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    for declared in [*map(settings.get, [*NAMED_ROLES, *own_roles]), *others]:
        if declared and isinstance(declared, str | dict):
            yield _token(declared, special=True)


def _token(declared: Any, *, special: bool) -> Spec:
    """A token that a file gives as its text, or as an object with some of its settings."""
    if isinstance(declared, str):
        return new_token(declared, special=special)
    token = new_token(declared["content"], special=special)
    return {key: declared.get(key, default) for key, default in token.items()} | {"special": special}
