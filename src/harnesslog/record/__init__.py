"""The record of a run, the same for every harness."""

from harnesslog.record.base import Model
from harnesslog.record.parts import (
    MAIN_ACTOR,
    Actor,
    Artifact,
    Attempt,
    Message,
    ModelCall,
    OperatorAction,
    RunError,
    RunWarning,
    Task,
    ToolCall,
    ToolKind,
    ToolStatus,
)
from harnesslog.record.run import (
    FINAL_STATUSES,
    PART_KEYS,
    SCHEMA_VERSION,
    Run,
    RunHeader,
    Status,
    merge_progress,
)
from harnesslog.record.usage import TOKEN_FIELDS, Metrics, ModelUsage, Usage, known_sum

__all__ = [
    "FINAL_STATUSES",
    "MAIN_ACTOR",
    "PART_KEYS",
    "SCHEMA_VERSION",
    "TOKEN_FIELDS",
    "Actor",
    "Artifact",
    "Attempt",
    "Message",
    "Metrics",
    "Model",
    "ModelCall",
    "ModelUsage",
    "OperatorAction",
    "Run",
    "RunError",
    "RunHeader",
    "RunWarning",
    "Status",
    "Task",
    "ToolCall",
    "ToolKind",
    "ToolStatus",
    "Usage",
    "known_sum",
    "merge_progress",
]
