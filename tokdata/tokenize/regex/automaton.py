"""Turns a regex's tree into a table of states, which finds the match that a backtracking engine would.

The tree first becomes a graph of nodes. A state of the table is the list of nodes that are still in the running, in the
order in which backtracking would try them. When one of them completes a match, those after it are dropped, so the last
match that the table reports is the one that backtracking finds first.

Characters that every part of the pattern treats alike form one class, and share a column of the table.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tokdata.core.ragged import Array
from tokdata.tokenize.chars import CharTable, matches
from tokdata.tokenize.pieces import NoFastPath, Pieces
from tokdata.tokenize.regex.syntax import Chain, Char, Choice, Look, Repeat, Tree, unsupported

DEAD = 0
"""The state from which nothing can match."""
EDGE = 0
"""The class beyond either end of a piece."""
MOST_STATES = 2048
_MOST_NODES = 10_000
_MOST_MEMBERS = 1000
_MOST_LEARNED = 64
_MOST_WORK = 2_000_000
"""How many nodes may be visited in making a table, which is about a second's work."""
_MATCH = 0  # The node at which a match is complete.

_Class = frozenset[str]
"""A class of characters, as the members of the pattern that match them."""


class _Node(NamedTuple):
    test: Char | Look | None
    """What the text must meet to pass this node."""
    onward: list[int]
    """The nodes that follow, the preferred one first."""


class _Graph:
    """A pattern as nodes, any number of which may be in the running at once."""

    def __init__(self, tree: Tree) -> None:
        self.nodes = [_Node(None, [])]
        self.first = self._add(tree, _MATCH)
        tests = [node.test for node in self.nodes if node.test]
        self.members = sorted({test.member for test in tests})
        self.seen_behind = frozenset(test.member for test in tests if isinstance(test, Look) and test.behind)

    def _node(self, test: Char | Look | None, onward: list[int]) -> int:
        if len(self.nodes) == _MOST_NODES:
            raise unsupported(f"more than {_MOST_NODES:,} parts once its repeats are written out")
        self.nodes.append(_Node(test, onward))
        return len(self.nodes) - 1

    def _add(self, tree: Tree, then: int) -> int:
        """Add nodes that match `tree` and go on to the node `then`. Return the first."""
        match tree:
            case Char() | Look():
                return self._node(tree, [then])
            case Chain(parts):
                for part in reversed(parts):
                    then = self._add(part, then)
                return then
            case Choice(options):
                return self._node(None, [self._add(option, then) for option in options])
            case Repeat():
                return self._add_repeat(tree, then)

    def _add_repeat(self, repeat: Repeat, then: int) -> int:
        def again_or_on(again: int) -> list[int]:
            return [again, then] if repeat.greedy else [then, again]

        first = then
        if repeat.most is None:
            first = self._node(None, [])
            self.nodes[first].onward.extend(again_or_on(self._add(repeat.body, first)))
        else:
            for _ in range(repeat.most - repeat.least):
                first = self._node(None, again_or_on(self._add(repeat.body, first)))
        for _ in range(repeat.least):
            first = self._add(repeat.body, first)
        return first

    def advance(self, running: tuple[int, ...], before: _Class, after: _Class) -> tuple[tuple[int, ...], bool, int]:
        """Follow the `running` nodes from a place between characters of two classes, over the second of those.

        Returns the nodes that are then running, whether a match ends at the place, and how many nodes were visited.
        """
        survivors: list[int] = []
        visited = set()
        waiting = list(reversed(running))
        while waiting and waiting[-1] != _MATCH:
            number = waiting.pop()
            if number in visited:
                continue
            visited.add(number)
            test, onward = self.nodes[number]
            if isinstance(test, Char):
                if test.member in after:
                    survivors += onward
            elif test is None or (test.member in (before if test.behind else after)) == test.wanted:
                waiting += reversed(onward)
        return tuple(dict.fromkeys(survivors)), bool(waiting), len(running) + len(visited)


class Table(NamedTuple):
    """What the kernel runs."""

    moves: Array
    """By state and next character's class: twice the next state, plus 1 if a match ends before that character."""
    starts: Array
    """The state in which to start, by the previous character's class. Just one, if the pattern never looks behind."""


def _table(graph: _Graph, classes: list[_Class]) -> Table:
    """Work out every state that text can reach."""
    # A state is the nodes that are running, and as much of the previous character's class as the pattern looks at.
    states: list[tuple[tuple[int, ...], _Class]] = [((), frozenset())]
    numbers = {states[DEAD]: DEAD}

    def number_of(running: tuple[int, ...], before: _Class) -> int:
        state = (running, before & graph.seen_behind) if running else states[DEAD]
        if state not in numbers:
            numbers[state] = len(states)
            states.append(state)
        return numbers[state]

    starts = [number_of((graph.first,), before) for before in (classes if graph.seen_behind else [classes[EDGE]])]
    moves = []
    work = 0
    for running, before in states:  # The list grows as states are found.
        for after in classes:
            survivors, has_matched, visited = graph.advance(running, before, after)
            moves.append(2 * number_of(survivors, after) + has_matched)
            work += visited
            if len(states) > MOST_STATES or work > _MOST_WORK:
                raise unsupported("too large an automaton")
    return Table(np.array(moves, np.uint16).reshape(len(states), -1), np.array(starts, np.uint16))


class Automaton:
    """A pattern's table, and the class of each character."""

    def __init__(self, tree: Tree) -> None:
        self._graph = _Graph(tree)
        members = self._graph.members
        if len(members) > _MOST_MEMBERS or sum(len(member) > 1 for member in members) > _MOST_LEARNED:
            raise unsupported(f"more than {_MOST_MEMBERS:,} different characters or {_MOST_LEARNED} classes")
        self._classes: list[_Class] = [frozenset()]  # The first is EDGE.
        self._class_numbers = CharTable(self._learn)
        self._table = _table(self._graph, self._classes)
        self._has_outgrown_table = False

    def _learn(self, codes: Array) -> Array:
        """The class of each code point. Classes that are new go at the end of the list."""
        members = self._graph.members
        inside = np.zeros((len(codes), len(members) // 8 + 1), np.uint8)
        for place, member in enumerate(members):
            found = codes == ord(member) if len(member) == 1 else matches(member, codes)
            inside[found, place // 8] |= 1 << place % 8
        distinct, which = np.unique(inside.view(f"V{inside.shape[1]}").ravel(), return_inverse=True)
        numbers = []
        for bits in distinct:
            places = np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8), bitorder="little"))
            new = frozenset(members[place] for place in places)
            # If two threads add the same class, the second copy is merely never used.
            if new not in self._classes[EDGE + 1 :]:
                self._classes.append(new)
            numbers.append(self._classes.index(new, EDGE + 1))
        class_numbers: Array = np.array(numbers, np.uint32)[which]
        return class_numbers

    def covering(self, pieces: Pieces) -> tuple[Array, Table]:
        """The classes by code point, and a table with a column for each. Rare characters may bring new classes."""
        class_numbers = self._class_numbers.covering(pieces)
        table = self._table
        if pieces.rare_pages and table.moves.shape[1] < len(self._classes):
            if self._has_outgrown_table:
                raise unsupported("too large an automaton")
            try:
                table = self._table = _table(self._graph, self._classes.copy())
            except NoFastPath:
                self._has_outgrown_table = True
                raise
        return class_numbers, table


@lru_cache(32)
def automaton(tree: Tree) -> Automaton:
    """The automaton for a tree. Equal patterns share one, since learning the classes takes a moment."""
    return Automaton(tree)
