"""Jinja's sandbox, with limits on the work that one rendering may do.

The sandbox keeps a template away from Python, but lets it run for ever. So a template is rewritten as it is compiled:
its loops, its output and the values that it builds pass through a `Meter`. That counts work and not time, so a
conversation is refused on every machine or on none.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from types import BuiltinMethodType
from typing import Any, cast

import jinja2
from jinja2 import nodes, pass_context
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from tokdata.compat.jinja import through_filter

METER = "the meter"
"""The variable that holds a rendering's `Meter`. No template can spell this name."""
BASE_STEPS = 1_000_000
STEPS_PER_INPUT = 10
"""Further steps for each pair of messages, since real templates nest loops over them, and for each character."""
MAX_DEPTH = 64
MAX_NUMBER_BITS = 4096
_CHARACTERS_PER_STEP = 4096
_CHARACTERS_PER_ENTRY = 8
"""What an entry of a list counts as: the bytes of a pointer."""

# These can give more text than they were given.
_GROWING_FILTERS = {"center", "format", "indent", "join", "pprint", "replace", "string", "sum", "tojson", "wordwrap"}
# These filters and string methods take a width, which has to be checked before they run.
_PADDING_FILTERS = ("center", "indent")
_PADDING_METHODS = {"center", "expandtabs", "ljust", "rjust", "zfill"}
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_ATTRIBUTES = frozenset({"first", "last", "index", "index0"})


class TemplateLimitError(Exception):
    """What the template does too much of, as words to follow "The chat template"."""


class Meter:
    """Counts the steps, the text and the depth of calls of one rendering."""

    __slots__ = ("_inputs", "_step_limit", "_steps", "characters_left", "depth", "max_characters")

    def __init__(self, messages: Sequence[Any], tools: Any, max_characters: int) -> None:
        self._inputs = (messages, tools)
        self._steps = 0
        self._step_limit = BASE_STEPS
        self.max_characters = max_characters
        self.characters_left = max_characters
        self.depth = 0

    def spend(self, steps: int) -> None:
        """Count some steps, and raise TemplateLimitError if that passes the limit."""
        self._steps += steps
        if self._steps <= self._step_limit:
            return
        # The conversation is measured only now, because few renderings get this far.
        messages, _ = self._inputs
        self._step_limit = BASE_STEPS + STEPS_PER_INPUT * (len(messages) ** 2 + len(repr(self._inputs)))
        if self._steps > self._step_limit:
            raise TemplateLimitError(
                f"takes more than {self._step_limit:,} steps, the limit for {len(messages):,} messages of this size. "
                "Look for a loop or a macro that does not end"
            )

    def spend_on_text(self, characters: int) -> None:
        """Count the steps that it takes to build a value of this size, and refuse one that is too large."""
        if characters > self.max_characters:
            raise self.too_much_text()
        self.spend(characters // _CHARACTERS_PER_STEP)

    def too_much_text(self) -> TemplateLimitError:
        return TemplateLimitError(
            f"makes more than {self.max_characters:,} characters of text. Look for text that it repeats, or raise "
            "max_row_bytes if the conversation is that long"
        )

    def one_by_one(self, values: Iterable[Any]) -> Iterator[Any]:
        """Yield the values, counting a step for each."""
        for value in values:
            self.spend(1)
            yield value


def _size(value: Any) -> int:
    """The size of a string or a list, in characters. Anything else counts as nothing."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, (list, tuple)):
        return _CHARACTERS_PER_ENTRY * len(value)
    return 0


@pass_context
def _looped(context: Context, values: Any) -> Any:
    """The filter around what a loop runs over. It counts all turns at once if their number is known."""
    meter: Meter = context.parent[METER]
    if not hasattr(values, "__len__"):
        return meter.one_by_one(values)
    meter.spend(len(values))
    return values


@pass_context
def _written(context: Context, value: Any) -> Any:
    """The filter around what a template writes. It counts the characters."""
    meter: Meter = context.parent[METER]
    text = value if isinstance(value, str) else str(value)
    meter.characters_left -= len(text)
    if meter.characters_left < 0:
        raise meter.too_much_text()
    return text


@pass_context
def _built(context: Context, value: Any) -> Any:
    """The filter around an expression that can give a large value. It counts the work of building that."""
    if (size := _size(value)) >= _CHARACTERS_PER_STEP:
        context.parent[METER].spend_on_text(size)
    return value


def _check_widths(context: Context, arguments: Iterable[Any]) -> None:
    """Treat every integer argument as a width to pad to, and count the text that it would make."""
    for argument in arguments:
        if isinstance(argument, int):
            context.parent[METER].spend_on_text(max(argument, 0))


def _with_checked_width(pad: Callable[..., str]) -> Callable[..., str]:
    """A padding filter that checks its width before it runs."""

    @pass_context
    @wraps(pad)
    def checked(context: Context, text: Any, *args: Any, **kwargs: Any) -> str:
        _check_widths(context, [*args, *kwargs.values()])
        return pad(text, *args, **kwargs)

    return checked


class _Metering(NodeTransformer):
    """Rewrites a template so that its expressions pass through `_looped`, `_written` and `_built`."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = through_filter("_looped", cast(nodes.Expr, node.iter))
        return node

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        # Whatever is written is counted anyway, so its outermost expression needs no check of its own.
        node.nodes = [through_filter("_written", self._within(child)) for child in node.nodes]
        return node

    def _within(self, node: nodes.Expr) -> nodes.Expr:
        """Meters the parts of an expression. A chain such as `a + b + c` is one expression."""
        if isinstance(node, nodes.Add):
            node.left = self._within(node.left)
            node.right = self.visit(node.right)
        else:
            self.generic_visit(node)
        return node

    def visit_Add(self, node: nodes.Expr) -> nodes.Node:
        return through_filter("_built", self._within(node))

    visit_Concat = visit_Mod = visit_Add

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        self.generic_visit(node)
        return through_filter("_built", node) if node.name in _GROWING_FILTERS else node


class LimitedSandbox(ImmutableSandboxedEnvironment):
    """A Jinja environment whose templates report their work to a `Meter`."""

    intercepted_binops = frozenset({"*", "**"})

    def __init__(self, **options: Any) -> None:
        # The optimizer would work out constant expressions while compiling, where nothing counts them.
        super().__init__(optimized=False, **options)
        self.filters |= {"_looped": _looped, "_written": _written, "_built": _built}
        self.filters |= {name: _with_checked_width(self.filters[name]) for name in _PADDING_FILTERS}
        del self.globals["lipsum"]  # It writes any amount of random text.
        self._safe_attributes: dict[tuple[type, str], bool] = {}

    def metered(self, source: str) -> jinja2.Template:
        """A template that must be rendered with a `Meter` under the name `METER`."""
        tree = _Metering().visit(self.parse(source))
        return self.from_string(tree.set_environment(self))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Products and powers are checked before they are worked out."""
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() + right.bit_length() if operator == "*" else (left.bit_length() - 1) * right
            if bits > MAX_NUMBER_BITS:
                raise TemplateLimitError(
                    f"makes a number of more than {MAX_NUMBER_BITS:,} bits. Look at its {operator}"
                )
        elif isinstance(left, int) or isinstance(right, int):
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            context.parent[METER].spend_on_text(max(count, 0) * _size(repeated))
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Every call that a template makes comes through here, and is counted."""
        if isinstance(function, BuiltinMethodType):  # Such as a string's, which cannot call the template again.
            if function.__name__ in _PADDING_METHODS:
                _check_widths(context, args)
            return _built(context, super().call(context, function, *args, **kwargs))
        if isinstance(function, LoopContext) and args:  # A recursive loop goes one level down.
            args = (_looped(context, args[0]), *args[1:])
        meter: Meter = context.parent[METER]
        meter.depth += 1
        if meter.depth > MAX_DEPTH:
            raise TemplateLimitError(f"nests calls more than {MAX_DEPTH} deep. Look for a macro that calls itself")
        result = super().call(context, function, *args, **kwargs)
        meter.depth -= 1
        meter.spend(1 + len(result) if isinstance(result, range) else 1)  # A filter may go through a whole range.
        return _built(context, result)

    # The two shortcuts below change no result. They win back the time that counting takes.

    def getattr(self, obj: Any, attribute: str) -> Any:
        """For `message.role`, Jinja would first try the attribute, and catch the error. `loop.first` is always safe."""
        if type(obj) is dict and attribute in obj and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute]
        if type(obj) is LoopContext and attribute in _LOOP_ATTRIBUTES:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Jinja's answer is slow, and goes by the type alone."""
        key = type(obj), attr
        if key not in self._safe_attributes:
            self._safe_attributes[key] = super().is_safe_attribute(obj, attr, value)
        return self._safe_attributes[key]
