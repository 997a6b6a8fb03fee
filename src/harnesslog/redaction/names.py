"""Which names say that their value is a secret."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from harnesslog.redaction.heuristics import is_common_word, is_key_like, is_setting, looks_random

_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_SECRET_ENDINGS = ("password", "passwd", "passphrase", "secret", "apikey", "authtoken", "accesstoken")
_SECRET_WORDS = frozenset({"authorization", "cookie", "credential", "credentials", "secrets"})
_SECRET_AFTER_A_WORD = frozenset({"auth", "key", "pass", "pat", "pw", "pwd"})
_SECRET_KEYS = frozenset(
    {"access", "account", "api", "auth", "client", "encryption", "license", "master", "private", "secret", "signing"}
    | {"subscription"}
)
_PUBLIC_KEYS = frozenset(
    {"cache", "gpg", "idempotency", "partition", "primary", "pub", "public", "publishable", "sort"}
)
_PUBLIC_TOKENS = frozenset(
    {"bos", "cancellation", "continuation", "eos", "first", "next", "pad", "page", "per", "progress", "sep", "unk"}
)
# After a secret's name, these words name a fact about it.
_ABOUT_A_SECRET = {
    *("algorithm", "arn", "audience", "backend", "dir", "enabled", "endpoint", "expiry", "file", "header", "host"),
    *("id", "issuer", "length", "limit", "minutes", "mode", "name", "path", "port", "prefix", "provider"),
    *("region", "seconds", "ttl", "type", "uri", "url", "user", "username", "version"),
}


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
    if last in _ABOUT_A_SECRET:
        return False
    return is_secret_key(name) or bool(re.search(r"(?i)(^|_)(secret|password|token|api_key)_", name))


def holds_secret(name: str, value: Any) -> bool:
    """For an item of a JSON object, which may be a variable."""
    if not (name.isupper() and isinstance(value, str)) or is_secret_key(name):
        return is_secret_key(name)
    if not is_secret_variable(name) or len(value) < 6 or is_common_word(value):
        return False
    return not name.endswith("KEY") or is_key_like(value)


def secret_values(variables: Mapping[str, Any]) -> list[str]:
    """The secrets in these variables, but for those so short or common that masking them would mangle other text."""
    values = []
    for name in list(variables):
        if not (isinstance(name, str) and (is_secret_variable(name) or _may_contain_secrets(name))):
            continue
        whole = variables.get(name)
        for value in _secrets_in(name, whole.strip()) if isinstance(whole, str) else ():
            long_enough = len(value) >= (8 if value.isalpha() or value.isdigit() else 6)
            is_word = is_common_word(value) or (value.isalpha() and value.lower() in name.lower())
            if long_enough and not is_word and not is_setting(value):
                values.append(value)
    return values


@lru_cache(maxsize=4096)
def _may_contain_secrets(name: str) -> bool:
    return bool(re.search(r"(?i)(url|uri|dsn|proxy|headers|keys)$|_key_", name)) and "PUB" not in name.upper()


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if is_secret_variable(name):
        if not (name.upper().endswith("CREDENTIALS") and value.startswith(("/", "~", "."))):  # That names a file.
            yield value
    elif url := re.match(r"[\w+]+://(?:[^/:]*:([^/]+)@)?", value):
        # A word may be the name of the database or the project too. In its URL it is masked anyway.
        if url[1] and not re.fullmatch(r"[a-z_-]+", url[1]):
            yield unquote(url[1])
    else:
        for piece in re.split(r"[\s,:=]", unquote(value)):
            if looks_random(piece) or (name.upper().endswith("HEADERS") and re.fullmatch(r"[0-9a-f]{32,}", piece)):
                yield piece
