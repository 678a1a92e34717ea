"""Adds columns to a table, or replaces some, without changing or copying it."""

from collections.abc import Mapping
from typing import Any

from tokdata.source.base_table import Table
from tokdata.source.values import Column


class Overlay(Table):
    """Gives `columns` where they have the name that is asked for, and otherwise the columns of `table`."""

    def __init__(self, table: Table, columns: Mapping[Any, Column]) -> None:
        self._table = table
        self._columns = columns
        added = [name for name in columns if name not in table.names]
        super().__init__(table.names + added, self._stored, unnamed=table.unnamed)
        self.default_text = table.default_text
        self.tokenizers = table.tokenizers
        self.holds_windows = table.holds_windows
        self.bare_rows = table.bare_rows
        self.is_mapped = table.is_mapped
        self.mapped_files = table.mapped_files
        self.order = table.order
        self.comes_in_parts = table.comes_in_parts

    def _stored(self, name: Any) -> Column:
        return self._columns[name] if name in self._columns else self._table.stored(name)

    def text(self, name: Any) -> Column:
        return self._columns[name] if name in self._columns else self._table.text(name)

    def values(self, name: Any) -> Column:
        return self._columns[name] if name in self._columns else self._table.values(name)

    def sample(self, name: Any) -> Column:
        return self.values(name) if name in self._columns else self._table.sample(name)

    def require(self, name: Any) -> None:
        self._table.require(name)

    def cut_lengths(self) -> frozenset[int] | None:
        return self._table.cut_lengths()

    def check_header(self) -> None:
        self._table.check_header()

    def classes(self, name: Any) -> list[str] | None:
        return self._table.classes(name)

    def describe(self) -> str:
        return self._table.describe()
