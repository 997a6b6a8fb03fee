"""What a comparison of pictures found. It stands apart, so that a program that tracks no files loads none of that."""

from typing import NamedTuple

from harnesslog.record import Artifact


class Changes(NamedTuple):
    artifacts: list[Artifact]
    gaps: list[str]  # what they may lack, in words without content
