"""The form in which one template wants its messages. It is found by giving the template each form in turn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tokdata.chat.messages import (
    ASSISTANT,
    TOOL,
    USER,
    ChatError,
    Message,
    arguments_as_text,
    as_function,
    with_arguments,
)

STAND_IN = "x7Qk2ZvW9aTq"
"""Text that no template holds or changes, so that it can be found again after rendering."""
QUESTION = {"role": USER, "content": STAND_IN}
ANSWER = {"role": ASSISTANT, "content": STAND_IN}
_NAME, _ID = "look_up", "a1b2c3d4e"  # Mistral's templates insist on an id of nine characters.
_FUNCTION = {"name": _NAME, "arguments": {"key": STAND_IN}}
CALL = {"role": ASSISTANT, "content": "", "tool_calls": [{"type": "function", "id": _ID, "function": _FUNCTION}]}
RESULT = {"role": TOOL, "name": _NAME, "tool_call_id": _ID, "content": STAND_IN}
_PARAMETERS = {
    "type": "object",
    "properties": {"key": {"type": "string", "description": "A key."}},
    "required": ["key"],
}
_TOOL = {"name": _NAME, "description": "Looks it up.", "parameters": _PARAMETERS}
TOOLS = [as_function(_TOOL)]

Render = Callable[[Sequence[Message], Any], str]
"""From messages and tools to text."""


class Dialect(NamedTuple):
    wants_parts: bool = False
    """Whether content must be a list of parts, as for models that also take images."""
    wants_arguments_as_text: bool = False
    wants_no_empty_text: bool = False
    """Whether a turn that only calls tools must have no "content" key."""
    wants_wrapped_calls: bool = False
    """Whether a call must be inside {"type": "function", "function": ...}."""
    wants_wrapped_tools: bool = False
    shows_calls: bool = True

    def messages(self, messages: Sequence[Message]) -> Sequence[Message]:
        changes_calls = self.wants_wrapped_calls or self.wants_arguments_as_text or self.wants_no_empty_text
        return list(map(self._message, messages)) if self.wants_parts or changes_calls else messages

    def _message(self, message: Message) -> Message:
        content = message["content"]
        if self.wants_parts and isinstance(content, str):
            message = message | {"content": [{"type": "text", "text": content}]}
        if "tool_calls" not in message:
            return message
        calls = message["tool_calls"]
        if self.wants_wrapped_calls:
            calls = list(map(as_function, calls))
        if self.wants_arguments_as_text:
            calls = [with_arguments(call, arguments_as_text) for call in calls]
        message = message | {"tool_calls": calls}
        if self.wants_no_empty_text and not content:
            del message["content"]
        return message

    def tools(self, tools: Any) -> Any:
        return list(map(as_function, tools)) if self.wants_wrapped_tools and isinstance(tools, list) else tools


def find_dialect(render: Render) -> Dialect:
    """The plainest form in which the template shows what it is given."""

    def text(dialect: Dialect, messages: list[Message], tools: Any = None) -> str:
        try:
            return render(dialect.messages(messages), tools)
        except ChatError:
            return ""

    plain, with_parts = Dialect(), Dialect(wants_parts=True)
    shown_plain, shown_in_parts = (text(form, [QUESTION, ANSWER]).count(STAND_IN) for form in (plain, with_parts))
    dialect = with_parts if shown_in_parts > shown_plain else plain

    question = {"role": USER, "content": "a"}
    with_tools = text(dialect, [question], TOOLS)
    dialect = dialect._replace(
        wants_wrapped_tools=_NAME in with_tools and _NAME not in text(dialect, [question], [_TOOL])
    )

    for form in (dialect, dialect._replace(wants_no_empty_text=True), dialect._replace(wants_arguments_as_text=True)):
        shown = text(form, [question, CALL], TOOLS)
        # A template that expects text would write an object as Python does, with single quotes.
        if STAND_IN in shown and str(_FUNCTION["arguments"]) not in shown:
            bare = CALL | {"tool_calls": [{"id": _ID, **_FUNCTION}]}
            return form._replace(wants_wrapped_calls=STAND_IN not in text(form, [question, bare], TOOLS))
    shows_name = text(dialect, [question, CALL], TOOLS).count(_NAME) > with_tools.count(_NAME)
    return dialect._replace(shows_calls=shows_name)
