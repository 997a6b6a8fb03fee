"""Judges a message of a kind that we do not know: is it bookkeeping, or may it carry spending or effects?"""

from typing import Any

from harnesslog._patterns import lazy_pattern

_DEEPEST = 8
_WORDS = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+")
# A kind whose name has one of these words is something that was done.
_DEEDS = frozenset({"call", "exec", "execution", "command", "patch", "spawn", "generation", "usage"})
# Keys in lower case and without underscores, since each witness spells them in its own way.
_SPENDING = lazy_pattern(
    r"(?:input|output|prompt|completion|total|reasoning)tokens|tokensused|cost(?:usd)?|credits(?:used|spent)"
)
_EFFECTS = frozenset(
    {"callid", "toolcallid", "command", "cmd", "exitcode", "arguments", "changes", "diff", "unifieddiff", "patch"}
    | {"tool", "toolname", "savedpath", "agentthreadid", "receiverthreadids", "responseid"}
)


def may_matter(kind: str, message: Any) -> bool:
    return not _DEEDS.isdisjoint(word.lower() for word in _WORDS.findall(kind)) or _has_signs(message, 0)


def _has_signs(value: Any, depth: int) -> bool:
    if depth > _DEEPEST:
        return False
    if isinstance(value, list):
        return any(_has_signs(item, depth + 1) for item in value)
    if not isinstance(value, dict):
        return False
    for key, item in value.items():
        name = key.replace("_", "").lower()
        is_effect = (name in _EFFECTS and item not in (None, "", [], {})) or (name, item) == ("type", "tool_use")
        is_spending = item and (name.endswith("usage") or _SPENDING.fullmatch(name))
        if is_effect or is_spending or _has_signs(item, depth + 1):
            return True
    return False
