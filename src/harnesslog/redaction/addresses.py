"""Secrets in URLs, in other ways to write an address, and in the headers of requests."""

import re
from collections.abc import Iterator
from typing import Any

from harnesslog.redaction.heuristics import Look, look_of
from harnesslog.redaction.syntax import NEXT_LINE, QUOTE, Rule, Span, first_group

_PASSWORD = r"""[^\s"'\\\x00]"""
_DATABASES = r"postgres(?:ql)?|mysql|mariadb|mssql|sqlserver|oracle|mongodb|redis|amqp|clickhouse|neo4j|smtp|s?ftp"
_AUTHORIZATION = rf"(?i:authorization){QUOTE}?\]? *[:=,] *{QUOTE}?"
_WEBHOOKS = [
    r"hooks\.slack\.com/(?:services|workflows|triggers)",
    r"discord(?:app)?\.com/api/webhooks/[0-9]+",
    r"hooks\.zapier\.com/hooks/catch",
    r"/IncomingWebhook",  # Microsoft Teams
    r"\.infura\.io/v3|\.alchemy\.com/v2",
]


def _url_passwords(pattern: Any, data: bytes) -> Iterator[Span]:
    for start, end in first_group(pattern, data):
        is_port = re.match(rb"[0-9]+[?#,/]", data[start:end])  # With an address somewhere after it.
        if not (is_port or data.startswith(b"@sha256:", end)):  # That follows the tag of an image.
            yield start, end


def _after_bearer(pattern: Any, data: bytes) -> Iterator[Span]:
    """Prose uses the word too."""
    for match in pattern.finditer(data):
        if not re.fullmatch(rb"[A-Z]?[a-z./_-]+|[A-Z_]+", match[1]):
            yield match.span(1)


def _unlike_words(pattern: Any, data: bytes) -> Iterator[Span]:
    for match in pattern.finditer(data):
        if look_of(match[1].decode("latin-1")) >= Look.CHOSEN:
            yield match.span(1)


RULES = [
    Rule(r"""://[^\s/:"'?#\x00]*:([^\s/"'\x00]+)@[\w\[]""", _url_passwords),
    # A slash ends the host of a web address, but people leave one unescaped in a database's password.
    Rule(
        rf"""(?:{_DATABASES})[\w+]*://[^\s/:@\x00]*:([^\s"'@/\x00]*/[^\s"'@\x00]*)@\w""",
        _url_passwords,
        sign=r"""://[^\s/:@\x00]*:[^\s"'@/\x00]*/[^\s"'@\x00]*@""",
    ),
    Rule(r"https?://([A-Za-z0-9]{32,})(?::x-oauth-basic|:)?@", first_group),  # A token in the place of the user.
    Rule(rf"\w:({_PASSWORD}+?)@(?:tcp|unix)\(", first_group, sign=r"@(?:tcp|unix)\("),  # Go's MySQL driver
    Rule(
        r"(?:jdbc:oracle:\w+:|(?:sqlplus|expdp|impdp|rman target)(?: +-\w+)* +)\w+/([^\s@\\\x00]+)",
        first_group,
        sign="c:oracle|sqlplus|[xm]pdp|rman t",
    ),
    Rule(
        rf"(?:[\w*]:[56][0-9]{{3}}|\*:\*):[a-zA-Z*][\w-]*:[a-zA-Z][\w-]*:({_PASSWORD}+)",
        _unlike_words,
        sign=r":(?:[56][0-9]{3}|\*):[a-zA-Z*]",
    ),  # .pgpass
    Rule(rf"machine [\w.-]+(?: +|{NEXT_LINE})login [\w.@-]+(?: +|{NEXT_LINE})password ({_PASSWORD}+)", first_group),
    Rule(rf"(?:{'|'.join(_WEBHOOKS)})/([\w/-]{{12,}})", _unlike_words),
    Rule(
        r"(?i:(?:[?&;]|\\u0026)(?:sig|signature|x-amz-signature|x-goog-signature|code))=([\w%+/=-]{20,})", _unlike_words
    ),
    Rule(r"(?i:bearer) +([\w.~+/-]{15,}[\w~+/-]=*)", _after_bearer),
    Rule(rf"{_AUTHORIZATION}(?i:bearer|basic|token)(?: +|%20)([\w.~+/-]{{6,}}=*)", first_group),
    Rule(rf"{_AUTHORIZATION}[A-Za-z][\w-]* +([\w.~+/:-]{{12,}}=*)", _unlike_words),
    Rule(rf"""(?i:cookie){QUOTE}?: *{QUOTE}?([\w.-]+=[^\r\n"'\\\x00]{{8,}})""", first_group),
]
