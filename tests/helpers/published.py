"""The chat templates that TRL ships, each on a tokenizer of bytes and of that template's markers."""

import re
from importlib.util import find_spec
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

_FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
TEMPLATES = {path.stem: path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.jinja"))}
_MARKER = re.compile(
    r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call|tool_response)>"
)


def byte_tokenizer(template, **options):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: number for number, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    # Some templates build these from a message's role.
    tokenizer.add_special_tokens(sorted({*_MARKER.findall(template), "<|user|>", "<|assistant|>", "<|system|>"}))
    named = {"bos_token": "<BOS>", "eos_token": "<EOS>", "pad_token": "<PAD>"}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **named | options)


def published(name):
    return byte_tokenizer(TEMPLATES[name])


def user(content, **more):
    return {"role": "user", "content": content, **more}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def call(name, arguments, **more):
    return {"type": "function", **more, "function": {"name": name, "arguments": arguments}}


def tool(name, **properties):
    described = {key: {"type": kind, "description": f"The {key}."} for key, kind in properties.items()}
    parameters = {"type": "object", "properties": described, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": "Looks it up.", "parameters": parameters}}
