"""Chat templates in the styles of four model families, each with a small tokenizer of that family's shape."""

from tests.helpers.shapes import library_tokenizer

STYLES = {
    "chatml": (
        "qwen", {"eos_token": "<|im_end|>"}, ["<|im_start|>"], "<|im_end|>",
        "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}",
    ),
    "llama3": (
        "llama3", {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"},
        ["<|start_header_id|>", "<|end_header_id|>"], "<|eot_id|>",
        "{% macro header(role) %}<|start_header_id|>{{ role }}<|end_header_id|>{{ '\n\n' }}{% endmacro %}"
        "{{ bos_token }}{% for m in messages %}{{ header(m.role) }}{{ m.content | trim }}<|eot_id|>{% endfor %}"
        "{% if add_generation_prompt %}{{ header('assistant') }}{% endif %}",
    ),
    # The system message moves to the last question, so earlier turns are no prefix of the whole.
    "mistral": (
        "mistral", {"bos_token": "<s>", "eos_token": "</s>"}, ["[INST]", "[/INST]"], "</s>",
        "{{ bos_token }}{% set last = messages | selectattr('role', 'eq', 'user') | list | last %}"
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST] "
        "{% if m is sameas last and messages[0].role == 'system' %}{{ messages[0].content }} {% endif %}"
        "{{ m.content }} [/INST]{% else %} {{ m.content | trim }}{{ eos_token }}{% endif %}{% endfor %}",
    ),
    "gemma": (
        "gemma", {"bos_token": "<s>", "eos_token": "</s>"}, ["<start_of_turn>"], "<end_of_turn>",
        "{{ bos_token }}{% for m in messages %}<start_of_turn>{{ 'model' if m.role == 'assistant' else 'user' }}"
        "{{ '\n' + m.content | trim }}<end_of_turn>{{ '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<start_of_turn>model{{ '\n' }}{% endif %}",
    ),
}  # fmt: skip


def chat_tokenizer(style):
    """A `transformers` tokenizer, and the token that ends its turns."""
    from transformers import PreTrainedTokenizerFast

    shape, named, markers, end, template = STYLES[style]
    tokenizer = library_tokenizer(shape)
    tokenizer.add_special_tokens([*named.values(), *markers, end])
    tokenizer.add_tokens(["\n"] if style == "gemma" else [])  # As in the real one, no token runs on from it.
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **named), end


def chat(*contents, system=None):
    turns = [{"role": ("user", "assistant")[n % 2], "content": content} for n, content in enumerate(contents)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def scored_runs(labels):
    runs = [[]]
    for label in labels:
        runs += [[]] if label == -100 else []
        runs[-1] += [label] if label != -100 else []
    return list(filter(None, runs))
