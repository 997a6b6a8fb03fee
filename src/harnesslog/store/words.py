"""Splits text into the words that are indexed and sought.

It is done here and not by the database, so that SQLite and PostgreSQL find the same runs. A word holds only letters and
digits, so none can be taken for query syntax.
"""

import re
import unicodedata
from collections.abc import Iterable
from itertools import filterfalse
from typing import Any

PROSE_LENGTH = 20_000
# How much of each of a tool's arguments is indexed. A run that has too many words gives less of each, so that its last
# command is found as well as its first.
ARGUMENT_LENGTHS = (2000, 400, 80)
# PostgreSQL refuses a megabyte.
MAX_BYTES = 800_000
_WORD_LENGTH = 64
_PASTED_LENGTH = 100

# Lowers ASCII and turns its punctuation to spaces. Other bytes stay, for the slower `_split`.
_PLAIN = bytes(byte if byte > 127 else ord(chr(byte).lower() if chr(byte).isalnum() else " ") for byte in range(256))
# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces between words, and Korean joins particles to them.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
# The range keeps the vowel signs of Indic scripts, which are not letters to Python, inside their words.
_WORD = f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0971-\u0dff])+)"
_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_HUMP = re.compile(r"([A-Z])(?<=[a-z][A-Z])(?=([A-Za-z0-9]{0,63}))")


def indexed(prose: Iterable[str | None], arguments: Iterable[Any] = ()) -> str:
    """The distinct words of a run, with spaces between them."""
    text = " ".join(part[:PROSE_LENGTH] for part in prose if part)
    # With these, `timeout` finds ReadTimeoutError.
    humps = list(map("".join, _HUMP.findall(text)))
    values = _values(list(arguments))
    for length in ARGUMENT_LENGTHS:
        words = _distinct(" ".join([text, *humps, *[value[:length] for value in values]]))
        if len(words) <= MAX_BYTES:
            return words.decode()
    return b" ".join([_distinct(text), words])[:MAX_BYTES].rpartition(b" ")[0].decode()


def sought(text: str) -> dict[str, bool]:
    """The words of a search, and whether each may be just the start of a word.

    One that punctuation follows is whole, as in `C++` and `100%`. So is a single letter or digit, which would
    otherwise find nearly everything, unless the search is so long that it may be a preview that was cut short.
    """
    found: dict[str, bool] = {}
    for piece in text.split():
        words = _split(piece)
        for place, word in enumerate(words, 1):
            is_open = place == len(words) and piece[-1].isalnum() and (len(word) > 1 or len(text) > _PASTED_LENGTH)
            found[word] = found.get(word, True) and (is_open or not word.isascii())
    return found


def _values(pending: list[Any]) -> list[str]:
    """The texts and numbers inside these JSON values. Keys are left out, since every call of a tool has the same."""
    texts, seen = [], set()
    for value in pending:
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, dict | list | tuple):
            if id(value) not in seen:
                seen.add(id(value))
                pending += value.values() if isinstance(value, dict) else value
        elif type(value) in (int, float) and abs(value) < 1e30:
            texts.append(str(value))
    return texts


def _distinct(text: str) -> bytes:
    """Gives the words of `_split`, but many times faster where they are ASCII, as most are."""
    words = set(text.encode(errors="replace").translate(_PLAIN).split())
    odd = [] if text.isascii() else list(filterfalse(bytes.isascii, words))
    if max(map(len, words), default=0) > _WORD_LENGTH:
        odd += [word for word in words if len(word) > _WORD_LENGTH]
    if odd:
        words.difference_update(odd)
        words.update(map(str.encode, _split(b" ".join(odd).decode())))
    return b" ".join(words)


def _split(text: str) -> list[str]:
    """Words without case or accents. Where a script has no spaces, each pair of characters stands for a word."""
    folded = unicodedata.normalize("NFC", unicodedata.normalize("NFKD", text).casefold().translate(_ACCENTS))
    words = []
    # Compiled at first use, since its wide ranges would slow the start of every command.
    for unspaced, word in re.findall(_WORD, folded):
        words += [word[:_WORD_LENGTH]] if word else [unspaced[at : at + 2] for at in range(len(unspaced))]
    return words
