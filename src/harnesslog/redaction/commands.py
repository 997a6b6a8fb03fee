"""Secrets that have no name, and are known by their place in a command, a statement or a call."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from harnesslog._patterns import lazy_pattern
from harnesslog.redaction.heuristics import Look, is_stand_in, look_of, looks_made_up
from harnesslog.redaction.syntax import NEXT_LINE, QUOTE, START, Lead, Rule, Span, Value, first_group, read_values

_SPACE = rf"(?: +| *\\+{NEXT_LINE})"
_WORD = r"""(?:[^\s\x00|;&`\\]|\\")+"""
_ARGUMENTS = rf"(?:{_SPACE}{_WORD})*?{_SPACE}"
_USER = rf"{QUOTE}?[\w.@\\-]*"

# The programs, and what comes right before the secret among their arguments.
_COMMANDS = [
    (r"mysql(?:dump|admin|check|import|sh)?|mariadb(?:-dump)?|7z[az]?", r"-p"),
    (r"login", r"-[pt] +"),
    (r"sshpass|mongo(?:sh|dump|restore|export|import)?|cqlsh|cypher-shell|rabbitmqadmin", r"-p *"),
    (r"sqlcmd|bcp|unzip|zip|mosquitto_[ps]ub|ipmitool", r"-P *"),
    (r"(?:redis|valkey|keydb)-cli", r"-a +"),
    (r"ldap(?:search|add|modify|delete|whoami|passwd)|add-generic-password", r"-w +"),
    (r"nuget push|openssl enc", r"-k +"),
    (r"ssh-keygen", r"-[NP] +"),
    (r"secret set", r"(?:-b|--body)[ =]+"),
    (r"secret set|put-parameter", r"--value[ =]+"),
    (r"secret generic", r"--from-literal[ =][\w.-]+="),
    (r"curl|etcdctl", rf"(?:-[uU]|--(?:proxy-)?user)[ =]*{_USER}:"),
    (r"curl", rf"(?:-b|--cookie) +{QUOTE}?[\w.-]+="),
    (r"smbclient|rpcclient", rf"-U *{_USER}%"),
    (r"openssl", r"-pass[a-z]* +pass:"),
    (r"lftp", r"-u +[\w.@-]+,"),
    (r"codecov", r"-t +"),
]
# What comes right before the secret, where no other arguments stand in between.
_STATEMENTS = {
    r"htpasswd ": rf"(?:-\w+ +)*-\w*b\w*(?: +-\w+)*(?: +[\w./-]*[./][\w./-]*)? +{_WORD} +",
    r"ctl (?:add_user|change_password|authenticate_user)|net user": rf" +{_WORD} +",
    r"vault (?:login|operator unseal) |> AUTH |> auth |sonar\.login=|/pass:|::add-mask::": " *",
    r"snmp-server community ": " *",
    r"mc alias set ": rf"(?:{_WORD} +){{3}}",
    r"ACL SETUSER ": r"[\w +~*@:-]*>",
    r"mysqladmin ": r"[^\n\x00|;&\\]*?password +",
    r"-SecureString ": r"(?:-String +|-AsPlainText +|-Force +)*",
    r"IDENTIFIED ": r"(?:WITH \w+ )?BY +",
    r"' identified ": r"(?:with \w+ )?by +",
    # Whatever the program, this is a password when it follows a user.
    r" (?:-u|-U|--user|--username) [\w.@-]+ -[pP]": " *",
    r"(?:with|encrypted|login) password ": " *",
}
_READS_A_SECRET = r"chpasswd|sudo -S|kinit |-stdin|-with-token|secret (?:create|put|set)"
_FIRST_ARGUMENT = rf"""(?:[\w.$]+|b?{QUOTE}[^"'\n\x00()]*["'])"""
_TAKES_A_SECRET = (
    r"(?i:log_?in|auth(?:enticat[a-z]+)?|credentials?(?:provider)?|connect(?:ion)?|bind(?:_s)?"
    r"|client|api|github|\.init|fernet|hmac(?:\.new)?|(?:jwt|bcrypt)\.[a-z]+|cookieParser|KeyFor|Key\(Encoding\.\w+\.GetBytes)"
)
_STRING = lazy_pattern(rb"""(?:^|,) *b?(\\*["'])([^\s"'\\]{6,})\1""")


def _is_argument(lead: Lead, value: Value) -> bool:
    look = look_of(value.text)
    if value.text.isdigit():  # A shorter number is a port.
        return len(value.text) >= 6
    if look == Look.WORDS:
        # Prose about a command has words in the same place, but neither quotes them nor glues them to an option.
        has_program = b" -" in lead.gap and not lead.gap.startswith(b" -")
        is_set_off = value.quoted or lead.data[value.start - 1] != ord(" ") or has_program
        return is_set_off and value.text[0] not in "-[" and value.text.lower() != "password"
    is_short = 3 <= len(value.text) < 6 and lead.data[value.start - 1] in b"\"':" and not is_stand_in(value.text)
    return is_short or (look > Look.WORDS and not re.match(r"--|-[a-z]+$", value.text))


def _after_any_option(pattern: Any, data: bytes) -> Iterator[Span]:
    """These options mean other things to other programs, so the value has to look like nothing but a password."""
    for match in pattern.finditer(data):
        value = match[1].decode()
        if looks_made_up(value) or (value.isalnum() and not value.islower() and look_of(value) == Look.GENERATED):
            yield match.span(1)


def _piped(pattern: Any, data: bytes) -> Iterator[Span]:
    for match in pattern.finditer(data):
        user = match[1].find(b":") + 1 if match[0].endswith(b"chpasswd") else 0
        if look_of(match[1][user:].decode("latin-1")):
            yield match.start(1) + user, match.end(1)


def _call_arguments(pattern: Any, data: bytes) -> Iterator[Span]:
    """As in `login("admin", "...")` and `Client("...")`. A first argument is a user or a host, unless it is random."""
    for match in pattern.finditer(data):
        takes_password = not match[1].lower().startswith((b"client", b"api", b"github", b".init"))
        for string in _STRING.finditer(match[2]):
            text = string[2].decode("latin-1")
            look = look_of(text)
            is_password = look == Look.CHOSEN and string.start() > 0 and not re.fullmatch(r"[a-z0-9_./:-]+", text)
            if look == Look.GENERATED or (takes_password and is_password):
                yield match.start(2) + string.start(2), match.start(2) + string.end(2)


_arguments = partial(read_values, is_secret=_is_argument)
RULES = [
    *(
        Rule(rf"({START}(?:{programs}){_ARGUMENTS}{option})[^\s\x00]", _arguments, sign=f"(?:{programs}) ")
        for programs, option in _COMMANDS
    ),
    *(Rule(rf"((?:{words}){rest})[^\s\x00]", _arguments, sign=words) for words, rest in _STATEMENTS.items()),
    Rule(
        rf"(?: [-/](?:[pPwauU]|-user)[ :]|identified by ){QUOTE}?(?:[a-z]+:)?"
        r"([a-z0-9]*[A-Z][A-Za-z]*[!#$%&*@_-]?[0-9][\w!#$%&*@?]*)",
        _after_any_option,
    ),
    Rule(rf"{START}curl{_ARGUMENTS}-u +{QUOTE}?([\w-]{{20,}}):", first_group, sign="(?:curl) "),  # A key as the user.
    Rule(
        rf"""(?:echo|printf)(?: +-[en]+)? +{QUOTE}?([^\s"'\\|\x00]+){QUOTE}?"""
        rf" *\|[^\n\x00|\\]*?(?:{_READS_A_SECRET})",
        _piped,
        sign=_READS_A_SECRET,
    ),
    Rule(
        rf"""({_TAKES_A_SECRET})(?: ?= ?)?\(((?:{_FIRST_ARGUMENT}, *)*b?{QUOTE}"""
        rf"""[^\s"'\\\x00]*(?:[A-Za-z][0-9]|[A-Z][a-z][A-Z]|[a-z][A-Z]{{2}})[^\s"'\\\x00]*{QUOTE})""",
        _call_arguments,
        sign=rf"{_TAKES_A_SECRET}(?: ?= ?)?\((?:[\w.$]+, *)*b?{QUOTE}",
    ),
]
