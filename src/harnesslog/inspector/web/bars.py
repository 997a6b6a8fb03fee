"""Stacked bars, measured in percent of their chart, so that they fit any width and its text keeps its size."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Piece(NamedTuple):
    colour: str
    top: float
    height: float


@dataclass(frozen=True, slots=True)
class Bar(Generic[T]):
    subject: T  # A click on the bar leads to this.
    x: float
    tip: str
    pieces: list[Piece]


def stacked(amounts: Iterable[tuple[str, float | None]], full_height: float) -> list[Piece]:
    """Stacks the amounts from the bottom up, each in its colour."""
    pieces, level = [], 100.0
    for colour, amount in amounts:
        if amount and amount > 0:
            height = amount / full_height * 100
            level -= height
            pieces.append(Piece(colour, level, height))
    return pieces
