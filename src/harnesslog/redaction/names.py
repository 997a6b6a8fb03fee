"""Which names say that their value is a secret."""

import re
from collections.abc import Iterator, Mapping
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from harnesslog.redaction.heuristics import Look, is_common_word, is_setting, look_of, looks_random

_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
_SECRET_WORDS = frozenset({"authorization", "cookie", "credential", "credentials", "secrets"})
# In JSON these words also name counts, settings and lists, so the value has to look like a secret as well.
_AMBIGUOUS_WORDS = frozenset(
    {"auth", "creds", "keys", "mnemonic", "pass", "passcode", "passwords", "psk", "pw", "pwd", "tokens"}
)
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
    *("address", "alias", "at", "checksum", "class", "count", "digest", "domain", "error", "field", "fingerprint"),
    *("format", "hash", "hint", "ids", "index", "label", "method", "names", "pattern", "policy", "re", "ref", "regex"),
    *("sha", "size", "sock", "socket", "source", "thumbprint", "time", "timeout", "uuid"),
}
# After a secret's name, these words only say which of several it is, or how it is written.
_VARIANTS = {
    *("admin", "b", "backup", "base", "ci", "confirm", "confirmation", "data", "default", "dev", "development", "hex"),
    *("live", "local", "new", "old", "plain", "previous", "primary", "prod", "production", "qa", "raw", "ro", "root"),
    *("rw", "sandbox", "secondary", "stage", "staging", "str", "string", "test", "text", "uat", "v", "value"),
}
_PASSWORD_ENDINGS = (
    *("password", "passwd", "passphrase", "mnemonic", "requirepass", "masterauth", "storepass", "keypass"),
    *("sshpass", "dbpass", "dbpwd", "bindpw", "rootpw", "passwort"),
)
_TOKEN_ENDINGS = ("secret", "token", "apikey", "accesskey", "secretkey", "privatekey", "authkey", "appkey")
_KEY_WORDS = frozenset(
    {"appid", "auth", "bearer", "dsn", "hmac", "jwt", "pat", "pepper", "salt", "seed"}
    | {"encrypt", "license", "signing"}
)
# With these before it, `pass` is a round of work or a test's result.
_OTHER_PASSES = frozenset({"first", "second", "last", "next", "one", "single", "multi", "render", "proxy", "test"})
# Whoever knows a webhook's address can post to it, so all of this one is a secret.
_ALERT_URL = "HARNESSLOG_ALERT_URL"


class Claim(IntEnum):
    """How strongly a name says that its value is a secret. A weaker claim needs a value that looks more like one."""

    NOTHING = 0
    KEY = 1  # `STRIPE_KEY` is a secret and `METADATA_KEY` is a constant.
    TOKEN = 2
    PASSWORD = 3  # People choose plain words for these.


class _Reading(NamedTuple):
    claim: Claim = Claim.NOTHING
    needs: Look = Look.GENERATED  # What the value of an environment variable has to look like to be a secret.
    is_outright: bool = False  # The name ends in a word that means nothing but a secret.


def claim_of(name: str) -> Claim:
    """For a name in any case style, with the telling word at any place in it."""
    return _read(name).claim


@lru_cache(maxsize=4096)
def _read(name: str, is_variable: bool = False) -> _Reading:
    words = [word.lower() for word in re.findall(_WORD, name[-100:])]
    is_variable = (is_variable or name.isupper()) and len(words) > 1
    is_exact = is_last = True
    while words:
        word = words.pop()
        if claim := _claim_of_word(word, words[-1] if words else "", is_variable):
            is_outright = is_last and claim > Claim.KEY and word not in _AMBIGUOUS_WORDS
            needs = _needed_in_a_variable(word, claim, is_exact, words)
            if not is_exact:  # The unknown word may name a service, or something else altogether.
                claim = Claim(max(claim - 1, Claim.KEY if is_variable else Claim.NOTHING))
            return _Reading(claim, needs, is_outright)
        if word == "id" and words == ["secret"]:  # In Vault and Consul this is the secret itself.
            return _Reading(Claim.KEY)
        if word in _ABOUT_A_SECRET:
            break
        is_exact, is_last = is_exact and word in _VARIANTS, False
    return _Reading()


def _needed_in_a_variable(word: str, claim: Claim, is_exact: bool, before: list[str]) -> Look:
    if not is_exact:
        # Many settings begin with `AUTH_`, so there it says as little as `KEY_` does.
        return Look.CHOSEN if claim > Claim.KEY and word != "auth" else Look.GENERATED
    # The environment has no constants, so `STRIPE_KEY` says more there than it does in code.
    is_sure = word in ("key", "pat", "salt") and before[-1:] not in ([], ["primary"])
    return Look.NOTHING if claim > Claim.KEY or is_sure else Look.GENERATED


def _claim_of_word(word: str, before: str, is_variable: bool) -> Claim:
    if word.endswith(_PASSWORD_ENDINGS):
        return Claim.PASSWORD
    if word in ("pass", "pwd", "pw", "psk", "passcode", "passwords") and before not in _OTHER_PASSES:
        return Claim.PASSWORD if is_variable or word == "psk" else Claim.TOKEN
    if word == "token" and before in _PUBLIC_TOKENS:
        return Claim.NOTHING
    if word in ("key", "keys", "tokens") and before in _SECRET_KEYS:
        return Claim.TOKEN
    if word == "tokens" and not before:
        return Claim.KEY
    if word in ("key", "keys"):
        # A database's primary key is a name, and Azure's is random.
        return Claim.KEY if before == "primary" or before not in _PUBLIC_KEYS else Claim.NOTHING
    if word.endswith(_TOKEN_ENDINGS) or word in _SECRET_WORDS or (is_variable and word in ("auth", "creds")):
        return Claim.TOKEN
    is_session = word.endswith(("sessid", "sessionid"))  # A cookie. The harnesses' own `session_id` is two words.
    return (
        Claim.KEY
        if word in _KEY_WORDS or is_session or (is_variable and word.endswith(("key", "tokens")))
        else Claim.NOTHING
    )


def holds_secret(name: str, value: Any) -> bool:
    """For an item of a JSON object, which may be a variable. It is never true for a name without a claim."""
    claim, needs, is_outright = _read(name)
    if is_outright or not (claim and isinstance(value, str)):
        return is_outright
    if claim == Claim.KEY:
        # Tools' arguments use `key` alone for every kind of id.
        return name.lower() != "key" and look_of(value) == Look.GENERATED
    if name.isupper() and not needs:
        return _is_secret_variable(name, value) and len(value) >= 6 and not is_common_word(value)
    return look_of(value) >= (Look.WORDS if claim == Claim.PASSWORD else Look.CHOSEN)


def secret_values(variables: Mapping[str, Any]) -> list[str]:
    """The secrets in these variables, but for those so short or common that masking them would mangle other text."""
    values = []
    for name in list(variables):
        if not (isinstance(name, str) and _is_worth_a_look(name)):
            continue
        whole = variables.get(name)
        for value in _secrets_in(name, whole.strip()) if isinstance(whole, str) else ():
            long_enough = len(value) >= (8 if value.isalpha() or value.isdigit() else 6)
            is_word = is_common_word(value) or (value.isalpha() and value.lower() in name.lower())
            if long_enough and not is_word and not is_setting(value):
                values.append(value)
    return values


@lru_cache(maxsize=4096)
def _is_worth_a_look(name: str) -> bool:
    return bool(_read(name, is_variable=True).claim) or _may_contain_secrets(name)


def _is_secret_variable(name: str, value: str) -> bool:
    """The more doubt the name leaves, the more the value has to look like a secret."""
    claim, needs, _ = _read(name, is_variable=True)
    names_a_path = name == "PWD" or (name.upper().endswith("CREDENTIALS") and value.startswith(("/", "~", ".")))
    if needs == Look.CHOSEN and len(value) >= 16:  # It may be a passphrase.
        needs = Look.WORDS
    return bool(claim) and not names_a_path and (not needs or look_of(value) >= needs)


def _may_contain_secrets(name: str) -> bool:
    return bool(re.search(r"(?i)(url|uri|dsn|proxy|headers|keys)$", name)) and "PUB" not in name.upper()


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if name == _ALERT_URL or _is_secret_variable(name, value):
        yield value
    if url := re.match(r"[\w+]+://(?:[^/:]*:([^/]+)@)?", value):
        # A word may be the name of the database or the project too. In its URL it is masked anyway.
        if url[1] and not re.fullmatch(r"[a-z_-]+", url[1]):
            yield unquote(url[1])
    elif _may_contain_secrets(name):
        for piece in re.split(r"[\s,:=]", unquote(value)):
            if looks_random(piece) or (name.upper().endswith("HEADERS") and re.fullmatch(r"[0-9a-f]{32,}", piece)):
                yield piece
