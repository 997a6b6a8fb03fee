"""What a value looks like, for where its name alone cannot say whether it is a secret."""

import re
from itertools import groupby

# Settings, and the defaults of development databases. Masked wherever they appear, they would mangle prose and code.
_COMMON_WORDS = {
    *("changeme", "development", "disabled", "external", "include", "internal", "localhost", "optional"),
    *("password", "placeholder", "postgres", "postgresql", "production", "required", "same-origin", "undefined"),
}
# A version or a range of them, a date, or a path.
_SETTING = re.compile(
    r"[~^<>=v]*[0-9]{1,4}\.[0-9]{1,4}\.[0-9x]{1,4}|[0-9]{4}-[0-9]{2}-[0-9]{2}(?:T[0-9:.+Z-]*)?"
    r"|(?:~|\.\.?|/(?:etc|home|opt|root|run|srv|tmp|usr|var|Users))/[\w./-]+"
)
_ID = re.compile(r"(?:toolu|srvtoolu|msg|call|resp|req|pk_live|pk_test)_")


def is_common_word(value: str) -> bool:
    return value.lower() in _COMMON_WORDS


def is_setting(value: str) -> bool:
    """Such as `"cookie": "^0.7.1"`, `credentials: "include"` or `PRIVATE_KEY=/run/secrets/key`."""
    return value in ("include", "omit", "same-origin") or bool(_SETTING.fullmatch(value))


def is_key_like(value: str) -> bool:
    """`STRIPE_KEY` is a secret and `METADATA_KEY` is a constant, so the value has to decide."""
    return len(value) >= 12 and bool(re.search(r"[0-9][^0-9]+[0-9]", value[:200]))


def looks_random(value: str) -> bool:
    """Both cases and digits, mixed more finely than in any name. A hash has one case, and does not count."""
    sample = value[:200]
    kinds = [kind for kind, _ in groupby((c.isdigit(), c.isupper()) for c in sample if c.isalnum())]
    return len(sample) >= 20 and len(set(kinds)) == 3 and len(kinds) >= 0.45 * len(sample) and not _ID.match(sample)
