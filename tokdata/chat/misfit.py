"""Whether a chat template that the user has passed suits the tokenizer, which for a base model it seldom does."""

import json
import re

from tokdata.chat.dialect import ANSWER, QUESTION
from tokdata.chat.frame import Frame, any_of
from tokdata.chat.template import ChatTemplate
from tokdata.config.locate import Config
from tokdata.config.rules import Rules

_MARKER = re.compile(r"<[|｜][^<>\s]+>|<\w+\|>|<\w+_of_\w+>")


def misfit(template: ChatTemplate, frame: Frame, config: Config, rules: Rules) -> str | None:
    """A warning, if the template's markers are not single tokens or its turns do not end with the end token."""
    passed, own = rules.get("chat_template"), dict(config.model.chat_templates)
    if not passed or passed in own:
        return None
    # A model that has a template was trained on its markers, and lists its stop tokens in its generation config.
    known = "".join(own.values())
    markers = dict.fromkeys(_MARKER.findall(template.render([QUESTION, ANSWER, QUESTION, ANSWER])))
    split = [marker for marker in markers if marker not in template.markers and marker not in known]
    faults, arguments = [], []
    if split:
        faults.append(f"has markers that are not single tokens ({', '.join(split)})")
        arguments.append(f"add_tokens={json.dumps([*(rules.get('add_tokens') or ()), *split], ensure_ascii=False)}")
    stops = any_of([*template.markers, *markers]).findall(frame.answer.last)
    if stops and template.end_token not in stops and stops[-1] not in known:
        faults.append(f"ends a turn with {stops[-1]}, which is not the end token, so generation would not stop there")
        arguments.append(f"eos_token={json.dumps(stops[-1], ensure_ascii=False)}")
    if not faults:
        return None
    return (
        f"The chat template {', and '.join(faults)}. Pass {', '.join(arguments)}. Give the model an embedding for each "
        "new token, and set model.generation_config.eos_token_id = encoder.eos_id, as 'Starting from a base model' in "
        "docs/chat.md shows."
    )
