"""Which names say that their value is a secret."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "apikey", "authtoken", "accesstoken")
_SECRET_WORDS = frozenset({"authorization", "cookie", "credential", "credentials", "secrets"})
_SECRET_AFTER_A_WORD = frozenset({"auth", "key", "pass", "pat", "pw", "pwd"})
_SECRET_KEYS = frozenset(
    {"access", "account", "api", "auth", "client", "encryption", "license", "master", "private", "secret", "signing"}
)
_PUBLIC_KEYS = frozenset(
    {"cache", "gpg", "idempotency", "partition", "primary", "pub", "public", "publishable", "sort"}
)
_PUBLIC_TOKENS = frozenset(
    {"bos", "cancellation", "continuation", "eos", "first", "next", "pad", "page", "per", "progress", "sep", "unk"}
)


def _last_words(name: str) -> tuple[str, str]:
    words = ["", "", *re.findall(_WORD, name[-100:])]
    return words[-2].lower(), words[-1].lower()


@lru_cache(maxsize=4096)
def is_secret_key(name: str) -> bool:
    """For a key in JSON or a name in code, where `key` alone and `page_token` are ordinary."""
    before, last = _last_words(name)
    if last == "token":
        return before not in _PUBLIC_TOKENS
    if last == "key":
        return before in _SECRET_KEYS
    return last in _SECRET_WORDS or last.endswith(_SECRET_ENDINGS)


@lru_cache(maxsize=4096)
def is_secret_variable(name: str) -> bool:
    """For an environment variable, where `STRIPE_KEY`, `DB_PASS` and `SECRET_KEY_BASE` are secrets too."""
    before, last = _last_words(name)
    if before and last in _SECRET_AFTER_A_WORD:
        return before not in _PUBLIC_KEYS
    if last in {"file", "path", "dir", "url", "uri", "id", "name", "arn", "type", "header", "length", "enabled"}:
        return False
    return is_secret_key(name) or bool(re.search(r"(?i)(^|_)(secret|password|token|api_key)_", name))


def secret_values(variables: Mapping[str, Any]) -> list[str]:
    """The values of the secret-named variables, but for those so short that masking them would mangle other text."""
    values = []
    for name in list(variables):
        if not (isinstance(name, str) and is_secret_variable(name)):
            continue
        value = variables.get(name)
        if not isinstance(value, str):
            continue
        value = value.strip()
        names_a_file = name.upper().endswith("CREDENTIALS") and value.startswith(("/", "~", "."))
        if len(value) >= (8 if value.isalpha() or value.isdigit() else 6) and not names_a_file:
            values.append(value)
    return values
