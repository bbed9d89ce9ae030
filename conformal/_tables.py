"""Lays out rows of text for a terminal or a notebook."""

import html
from collections.abc import Sequence
from typing import NamedTuple

_WIDEST_CELL = 40


class TextTable(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [[shorten(cell, _WIDEST_CELL) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            start = f'<{tag} style="text-align: left">'
            return f"<tr>{''.join(f'{start}{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        return f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"


def shorten(text: str, limit: int) -> str:
    """Return one printable line. The middle goes, since long labels often differ at their ends."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    half = (limit - 3) // 2
    return text if len(text) <= limit else f"{text[:half]}...{text[-half:]}"
