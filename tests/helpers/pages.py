"""Reads what a notebook would show."""

import re
from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, thing):
        super().__init__()
        self.tags, self.attributes, self.chips, self.text, self._open = set(), set(), [], "", None
        self.feed(html := thing._repr_html_())
        self.names = [name for name in re.findall(r'<div class="name">(.*?)</div>', html) if name != "key"]

    def handle_starttag(self, tag, attributes):
        attributes, self._open = dict(attributes), tag
        self.tags.add(tag)
        self.attributes |= attributes.keys()
        if "title" in attributes:
            self.chips.append([set(attributes["class"].split()) - {"chip"}, "", "", attributes["title"]])
            self._open = "chip"

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self.text += data * (self._open != "style")
        if self._open in ("chip", "small"):
            self.chips[-1][1 + (self._open == "small")] += data

    def of_kind(self, kind):
        return [text + (f"/{note}" if note else "") for kinds, text, note, _ in self.chips if kind in kinds]
