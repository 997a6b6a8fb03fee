"""Masks a run's content and metadata. If that fails, the content goes and the figures stay."""

from __future__ import annotations

import json
import os
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any
from urllib.parse import quote

from harnesslog._log import logger
from harnesslog._text import well_formed
from harnesslog.record import Run, RunWarning
from harnesslog.record.content import (
    change_chosen_names,
    change_content,
    change_evidence,
    change_fields,
    chosen_names,
    contents,
    cut_mark,
    without_content,
)
from harnesslog.redaction.names import secret_values
from harnesslog.redaction.patterns import find_secrets
from harnesslog.redaction.values import MASK, clean, plain_texts

MAX_TEXT = 64 * 2**20
MAX_SECRETS = 256
_RESERVED_METADATA = ("sdk", "versions")
# These come from the program or its file system, as a tool's name does from the model, and may hold a lone surrogate.
_LABELS = ("session_id", "agent_id", "user_id", "project", "build", "retry_of", "parent_run_id", "cwd", "model")


class Redactor:
    """Safe to share between threads. Each method returns the object that it was given if nothing had to change."""

    def __init__(self, content: bool = True, redact: Callable[[str], str] | None = None) -> None:
        self.content = content
        self._redact = redact
        # Oldest first. There is no lock for a fork to inherit: each use is one atomic operation on the dict.
        self._secrets: dict[str, None] = {}
        # The runs of a session share their instructions, which are often longer than all else in a run.
        self._clean_instructions: tuple[str, list[bytes]] | None = None  # with the secrets that they were free of
        self._variables: tuple[object, list[str]] = None, []
        self.failures = 0  # how often content had to be left out

    def add_secrets(self, values: Iterable[str]) -> None:
        """Masks these exact values from now on. Only the latest `MAX_SECRETS` are remembered."""
        for value in values:
            if value:
                self._secrets.pop(value, None)
                self._secrets[value] = None
        for value in list(self._secrets)[:-MAX_SECRETS]:
            self._secrets.pop(value, None)

    def run(self, run: Run, secrets: Iterable[str] = ()) -> Run:
        """Never raises. `secrets` are further exact values to mask."""
        run = change_fields(run, _LABELS, well_formed)
        if not "".join([tool.name for tool in run.tools]).isascii():
            run = run.model_copy(update={"tools": [change_fields(tool, ("name",), well_formed) for tool in run.tools]})
        if not self.content:
            run = without_content(run)
        try:
            masker = self._masker(secrets)
            tool_names = {tool.name for tool in run.tools}
            if masker.leaves_alone([run.metadata, *self._unchecked(run, masker), *chosen_names(run), *tool_names]):
                return run
            # A call that has no result yet may still turn out to be of a tool that the model made up.
            if any(masker.mask(name) is not name for name in tool_names):
                run = run.model_copy(update={"tools": [change_fields(t, ("name",), masker.mask) for t in run.tools]})
            run = change_content(change_chosen_names(run, masker.text), masker.value)
            return change_fields(run, ("metadata",), masker.metadata)
        except Exception as error:
            self._note_failure(error)
            metadata = {key: run.metadata[key] for key in _RESERVED_METADATA if key in run.metadata}
            return without_content(run).model_copy(update={"metadata": metadata})

    def warning(self, warning: RunWarning, secrets: Iterable[str] = ()) -> RunWarning:
        """Never raises."""
        if self.content:
            try:
                return change_evidence(warning, self._masker(secrets).text)
            except Exception as error:
                self._note_failure(error)
        return change_evidence(warning, lambda _: None)

    def text(self, text: str, secrets: Iterable[str] = ()) -> str:
        """Masks any text, whatever `content` says. If that fails, the whole text is masked."""
        masked: str = self.value(text, secrets)
        return masked

    def value(self, value: Any, secrets: Iterable[str] = ()) -> Any:
        """The same for any value, which comes out as plain JSON."""
        try:
            masker = self._masker(secrets)
            return value if masker.leaves_alone([value]) else masker.value(value)
        except Exception as error:
            self._note_failure(error)
            return MASK

    def _unchecked(self, run: Run, masker: _Masker) -> list[Any]:
        """The run's content, without instructions in which there is nothing to mask."""
        values = contents(run)
        if instructions := run.setup and run.setup.instructions:
            checked = instructions, masker.secrets
            if checked == self._clean_instructions or masker.leaves_alone([instructions]):
                self._clean_instructions = checked
                return [value for value in values if value is not instructions]
        return values

    def _masker(self, given: Iterable[str]) -> _Masker:
        current = self._secrets_in_variables()
        # Remembered, because a key that has been rotated can still be in a run that began before.
        self.add_secrets(value for value in current if value not in self._secrets)
        return _Masker({*given, *current, *list(self._secrets)}, self._redact)

    def _secrets_in_variables(self) -> list[str]:
        """Decoding the variables costs more than masking a live update does, so it is done only when they change."""
        raw = getattr(os.environ, "_data", None)  # CPython's undecoded copy
        seen, secrets = self._variables
        if raw is None or raw != seen:
            seen = raw and raw.copy()  # taken first, so that a change during the search is seen next time
            secrets = secret_values(os.environ)
            self._variables = seen, secrets
        return secrets

    def _note_failure(self, error: Exception) -> None:
        self.failures += 1
        if self.failures == 1:
            logger.error("harnesslog: redaction failed (%s), so content is left out.", type(error).__name__)


class _Masker:
    """The work of one call, with the secrets known at its start."""

    def __init__(self, secrets: set[str], redact: Callable[[str], str] | None) -> None:
        self.secrets = [spelling for secret in secrets for spelling in _spellings(secret)]
        self._redact = redact
        self._clean: dict[int, str] = {}  # by `id`, the texts in which `leaves_alone` has found nothing

    def leaves_alone(self, values: list[Any]) -> bool:
        """The quick way for what is clean, which is nearly everything: one scan over all the texts together."""
        texts = None if self._redact else plain_texts(values)
        if texts is None or sum(map(len, texts)) > MAX_TEXT:
            return False
        try:
            encoded = list(map(str.encode, texts))
        except UnicodeEncodeError:
            return False
        if not (spans := list(self._find(b"\0".join(encoded)))):
            return True
        ends = list(accumulate(len(data) + 1 for data in encoded))
        self._clean = {id(text): text for text in texts}
        for start, end in spans:
            for text in texts[bisect(ends, start) : bisect(ends, end) + 1]:
                self._clean.pop(id(text), None)
        return False

    def metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        cleaned: dict[str, Any] = self.value(metadata)
        if cleaned is not metadata:
            cleaned.update({key: metadata[key] for key in _RESERVED_METADATA if key in metadata})
        return cleaned

    def value(self, value: Any) -> Any:
        return clean(value, self.text, self.mask)

    def text(self, text: str) -> str:
        masked = self.mask(text)
        if self._redact:
            redacted = self._redact(masked)
            if not isinstance(redacted, str):
                raise TypeError("redact must return a str")
            if redacted != masked:
                masked = well_formed(redacted)
        return masked if len(masked) <= MAX_TEXT else masked[:MAX_TEXT] + cut_mark(len(text))

    def mask(self, text: str) -> str:
        if id(text) in self._clean:
            return text
        text = well_formed(text)
        data = text.encode()
        pieces = []
        position = 0
        for start, end in sorted(self._find(data)):
            if start >= position:
                pieces += [data[position:start], MASK.encode()]
            position = max(position, end)
        return b"".join([*pieces, data[position:]]).decode(errors="replace") if pieces else text

    def _find(self, data: bytes) -> Iterator[tuple[int, int]]:
        yield from find_secrets(data)
        for secret in self.secrets:
            end = 0
            while (start := data.find(secret, end)) >= 0:
                end = start + len(secret)
                if not _is_inside_a_hash(data, start, end):
                    yield start, end


def _is_inside_a_hash(data: bytes, start: int, end: int) -> bool:
    """A PIN's few digits also turn up in hashes, ids and longer numbers."""
    return end - start < 12 and any(
        re.fullmatch(rb"[0-9a-f]+", wider) and len(wider) == end - start + 2
        for wider in (data[max(start - 2, 0) : end], data[start : end + 2])
    )


@lru_cache(maxsize=2 * MAX_SECRETS)
def _spellings(secret: str) -> set[bytes]:
    """As it is, in a JSON string and in a URL."""
    secret = well_formed(secret)
    return {text.encode() for text in (secret, json.dumps(secret)[1:-1], quote(secret, safe=""))}
