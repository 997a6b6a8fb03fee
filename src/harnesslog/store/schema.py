"""The tables.

A run is one narrow row in `runs`, which filters and sums read, and one blob in `bodies`. The other tables hang from
`runs.id` and go when it goes, but for `setups`, which runs share.
`rollups` and `tool_rollups` hold sums over the settled runs, so that a report need not visit them. The text index
differs between the databases, and is in `search`.

A run is live while `lease_until` is set. Its parts are then in `deltas`, and its latest figures in `summaries`.
A table or column that the first release lacked has the `since` of the migration that adds it.
Times are microseconds since 1970, durations are milliseconds, and costs are billionths of a dollar. They are integers
so that a run can be taken out of a rollup exactly.
"""

import hashlib
from typing import Any

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, MetaData, Table, Text

from harnesslog._text import well_formed

# As in the record, which is not imported here because pydantic would slow every report down.
TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
NANO = 10**9
MAX_KEY_LENGTH = 400
# Far above any real run, and low enough that the sums of 64-bit columns do not overflow.
MAX_AMOUNT = 10**14
# A row of `warnings` for a live run that waits for a tool. It is a warning once the lease has run out.
AWAITS_TOOL = "tool_effect_unknown, if lost"

# What a rollup adds up. An amount comes with the number of runs that knew it, which tells unknown from zero.
AMOUNTS = (*TOKENS, "cost", "duration")
TALLIES = ("runs", "failed_runs", "lost_runs", "incomplete_runs", "tool_calls")
MEASURES = (*TALLIES, *AMOUNTS, *(f"{name}_known" for name in AMOUNTS))
TOOL_MEASURES = ("calls", "errors", "denials", "unfinished", "timed_calls", "micros")

_Id = BigInteger().with_variant(Integer(), "sqlite")
# Byte order, as in SQLite, so that a prefix is a range of the index.
_Key = Text().with_variant(Text(collation="C"), "postgresql")

metadata = MetaData()


def since(migration: int) -> dict[str, int]:
    return {"since": migration}


def _owner() -> Column[int]:
    return Column("run", _Id, ForeignKey("harnesslog_runs.id", ondelete="CASCADE"), primary_key=True)


def _integers(*names: str) -> list[Column[Any]]:
    return [Column(name, BigInteger) for name in names]


version = Table("harnesslog_version", metadata, Column("version", Integer, nullable=False))

runs = Table(
    "harnesslog_runs",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("run_id", _Key, nullable=False, unique=True),
    Column("started_at", BigInteger, nullable=False),
    Column("lease_until", BigInteger),
    Column("status", _Key, nullable=False),
    *(Column(name, _Key) for name in ("agent", "project", "build", "sdk", "model", "session", "user_id", "parent")),
    *(Column(name, _Key) for name in ("source", "provider", "native_turn_id", "native_session")),
    *_integers("ended_at", "incomplete", "tool_calls", *AMOUNTS),
    Column("error_type", _Key, info=since(3)),
    Column("prompt_digest", BigInteger, info=since(3)),  # Equal for equal prompts, so that builds can be paired.
    # A digest of the prompt and the metadata as they were indexed. A live update that has the same skips the indexes.
    Column("indexed", BigInteger, info=since(3)),
)
# The runs of an earlier release that `backfill` has yet to reach.
UNINDEXED = runs.c.indexed.is_(None)

bodies = Table("harnesslog_bodies", metadata, _owner(), Column("body", LargeBinary, nullable=False))
summaries = Table("harnesslog_summaries", metadata, _owner(), Column("summary", LargeBinary, nullable=False))
texts = Table("harnesslog_texts", metadata, _owner(), Column("text", _Key, nullable=False))

models = Table(
    "harnesslog_models",
    metadata,
    _owner(),
    Column("name", _Key, primary_key=True),  # Empty where unknown.
    *_integers(*TOKENS, "cost"),
    sqlite_with_rowid=False,
)

warnings = Table(
    "harnesslog_warnings",
    metadata,
    _owner(),
    Column("name", _Key, primary_key=True),
    Column("severity", _Key, info=since(3)),
    sqlite_with_rowid=False,
)

# `sdk` has no rows here, since every run has one and `runs` holds it.
metadata_values = Table(
    "harnesslog_metadata",
    metadata,
    _owner(),
    Column("name", _Key, primary_key=True),
    Column("value", _Key, nullable=False),
    sqlite_with_rowid=False,
    info=since(3),
)

tools = Table(
    "harnesslog_tools",
    metadata,
    _owner(),
    Column("name", _Key, primary_key=True),
    *_integers(*TOOL_MEASURES),
    sqlite_with_rowid=False,
    info=since(3),
)

responses = Table(
    "harnesslog_responses", metadata, _owner(), Column("response_id", _Key, primary_key=True), sqlite_with_rowid=False
)

deltas = Table(
    "harnesslog_deltas",
    metadata,
    Column("id", _Id, primary_key=True),
    Column("run", _Id, ForeignKey("harnesslog_runs.id", ondelete="CASCADE"), nullable=False),
    Column("body", LargeBinary, nullable=False),
)

# The words of a run that has not settled. The text index has one entry for a run, which each update would rewrite.
live_words = Table(
    "harnesslog_live_words",
    metadata,
    _owner(),
    Column("part", _Key, primary_key=True),  # Names a tool call. Empty for the prompt, the answer and the error.
    Column("words", _Key, nullable=False),  # Each has a space on both sides.
    sqlite_with_rowid=False,
    info=since(5),
)

rollups = Table(
    "harnesslog_rollups",
    metadata,
    Column("dimension", _Key, primary_key=True),
    Column("started_at", BigInteger, primary_key=True),  # The start of the period.
    Column("name", _Key, primary_key=True),  # Empty where unknown.
    *_integers(*MEASURES),
    sqlite_with_rowid=False,
)

tool_rollups = Table(
    "harnesslog_tool_rollups",
    metadata,
    Column("started_at", BigInteger, primary_key=True),  # The start of the day.
    Column("name", _Key, primary_key=True),
    *_integers(*TOOL_MEASURES),
    sqlite_with_rowid=False,
    info=since(3),
)

setups = Table(
    "harnesslog_setups",
    metadata,
    Column("digest", _Key, primary_key=True),
    Column("body", LargeBinary, nullable=False),
    info=since(2),
)
run_setups = Table(
    "harnesslog_run_setups",
    metadata,
    _owner(),
    Column("digest", _Key, ForeignKey(setups.c.digest), nullable=False),
    info=since(2),
)

# By `run_id`, since a run gets a new row when it settles or is imported again. What is here overrules a body's scores.
scores = Table(
    "harnesslog_scores",
    metadata,
    Column("run_id", _Key, primary_key=True),
    Column("name", _Key, primary_key=True),
    Column("value", Double, nullable=False),
    Column("comment", Text),
    Column("given_at", BigInteger, nullable=False),
    sqlite_with_rowid=False,
    info=since(3),
)

# These two belong to control. They outlive the row that a run has while it is live, so `prune` deletes them itself.
actions = Table(
    "harnesslog_actions",
    metadata,
    Column("run_id", _Key, primary_key=True),
    Column("action_id", _Key, primary_key=True),
    Column("kind", _Key, nullable=False),
    Column("text", Text),
    Column("created_at", BigInteger, nullable=False),
)

checkpoints = Table(
    "harnesslog_checkpoints",
    metadata,
    Column("run_id", _Key, primary_key=True),
    Column("checkpoint_id", _Key, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("created_at", BigInteger, nullable=False),
)

# These two belong to import, and hang from no run: pruning a run must not make its file look unread.
files = Table(
    "harnesslog_files",
    metadata,
    Column("path", _Key, primary_key=True),
    Column("stamp", _Key, nullable=False),
    Column("head", _Key, nullable=False),
    sqlite_with_rowid=False,
)

best_ranks = Table(
    "harnesslog_tellings",
    metadata,
    Column("run_id", _Key, primary_key=True),
    Column("rank", _Key, nullable=False),
    Column("copied", _Key, nullable=False),
    sqlite_with_rowid=False,
)


def storable(text: str) -> str:
    """Text without NUL, which PostgreSQL refuses, and without lone surrogates, which UTF-8 cannot hold."""
    return well_formed(text).replace("\0", "\ufffd")


def key(text: str, length: int = MAX_KEY_LENGTH) -> str:
    """An id or a name as it is indexed. A hash keeps apart those that have to be cut or mended."""
    if len(text) <= length and text.isascii() and "\0" not in text:
        return text
    fit = storable(text[:length])
    if fit == text:
        return text
    return f"{fit}~{hashlib.sha256(well_formed(text).encode()).hexdigest()[:16]}"
