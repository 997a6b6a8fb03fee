"""Values as text that is safe on a terminal. Whatever came from a run may hold escape sequences."""

import re

UNKNOWN = "-"

# Control characters but tab and newline, those that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# A code that sets colours, with its parameters, or one that erases to the end of a line, as often follows it.
COLOUR_CODE = re.compile(r"\x1b\[(?:([0-9:;]{0,60})m|0?K)")


def uncoloured(text: str) -> str:
    return COLOUR_CODE.sub("", text)


def printable(text: str) -> str:
    """Unsafe characters become visible escapes."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 2000) -> str:
    return printable(" ".join(text[:limit].split())) + ("…" if len(text) > limit else "")


def count(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def dollars(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if 0 < value < 0.00005:
        return "<$0.0001"
    return f"${value:,.4f}" if 0 < value < 1 else f"${value:,.2f}"


def seconds(value: float | None) -> str:
    """Formats a duration. Exactly 0 means that the same moment was recorded for both the start and the end."""
    if not value:
        return UNKNOWN
    if value < 0.001:
        return "<1ms"
    if value < 1:
        return f"{value * 1000:.0f}ms"
    if value < 60:
        return f"{value:.1f}s"
    minutes, rest = divmod(round(value), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
