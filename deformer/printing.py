"""Rows of text, for a terminal or a spreadsheet."""

from collections.abc import Callable, Sequence


def aligned(rows: Sequence[Sequence[str]], left: int) -> str:
    """In columns. The first `left` of them are flush left, and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<" * left + ">" * (len(widths) - left)
    return "\n".join("  ".join(map("{:{}{}}".format, row, sides, widths)).rstrip() for row in rows)


def defuse(text: str, is_value: Callable[[str], bool] = lambda _: False) -> str:
    """An apostrophe keeps a spreadsheet from running text. Bare signs and signed values cannot run."""
    body = text.strip()
    if not body.startswith(("=", "+", "-", "@")) or not body.strip("+-") or is_value(body):
        return text
    return text.replace(body, f"'{body}")
