"""Terminal output: escaping, tables and progress counters."""

from __future__ import annotations

import sys
import time
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

Report = dict[str, Any]
_Item = TypeVar("_Item")

_MAX_NAME_LENGTH = 60
_PROGRESS_INTERVAL_SECONDS = 0.2
_ERASE_LINE = "\r\x1b[K"


def escape_character(character: str) -> str:
    return character.encode("unicode_escape").decode()


def escape_nonprintable(text: str) -> str:
    """Escape control and invisible characters, so that `text` cannot inject terminal commands."""
    return "".join(c if c.isprintable() else escape_character(c) for c in text)


def truncate_name(name: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Escape `name`, and elide its middle if it exceeds `max_length` characters."""
    name = escape_nonprintable(name)
    if len(name) <= max_length:
        return name
    prefix_length = max_length // 3
    return f"{name[:prefix_length]}...{name[prefix_length + 3 - max_length :]}"


def format_shape(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "any"
    return f"[{', '.join('?' if extent is None else str(extent) for extent in shape)}]"


def render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield aligned lines. A `header` entry that starts with ">" right-aligns its column."""
    titles = [title.removeprefix(">") for title in header]
    cells = [[truncate_name(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_get_display_width, column)) for column in zip(titles, *cells, strict=True)]
    justifiers = [str.rjust if title.startswith(">") else str.ljust for title in header]
    for row in (titles, ["-" * width for width in widths], *cells):
        padded_cells = (
            justify(cell, width + len(cell) - _get_display_width(cell))
            for justify, cell, width in zip(justifiers, row, widths, strict=True)
        )
        yield "  ".join(padded_cells).rstrip()


def _get_display_width(text: str) -> int:
    """Count terminal columns: 2 for a wide (CJK) character, 0 for a combining mark, else 1."""
    spacing_characters = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(
        2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing_characters
    )


def track_progress(label: str, items: Sequence[_Item]) -> Iterator[_Item]:
    """Yield `items`, and print a counter to stderr if stderr is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield from items
        return
    last_update_time = -float("inf")
    try:
        for index, item in enumerate(items):
            if time.monotonic() - last_update_time >= _PROGRESS_INTERVAL_SECONDS:
                last_update_time = time.monotonic()
                line = f"{_ERASE_LINE}{label}: {index}/{len(items)}"
                print(line, end="", file=sys.stderr, flush=True)
            yield item
    finally:
        print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
