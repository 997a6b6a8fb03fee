"""Secrets that follow their name: assignments, options, headers, tables, prose, and `name` and `value` pairs.

The patterns only find candidates for `verdicts`, and are narrow enough to pass over nearly all ordinary code.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from harnesslog.redaction.heuristics import look_of
from harnesslog.redaction.names import holds_secret
from harnesslog.redaction.syntax import BLANK, COLOUR, NEXT_LINE, QUOTE, Lead, Rule, Span, Value, read_values
from harnesslog.redaction.verdicts import is_assigned, is_beside, is_in_url

# Parts of names. `claim_of` judges the whole name.
_REST = r"(?:[\w.-]*| [0-9])"
_SHORT_REST = r"(?:[A-Z0-9_]*|s| [0-9]|[_.-]?(?:[0-9]+|(?i:prod|live|stag|dev|test|data|base|hex|val|str)[a-z0-9]*))"
_PASSWORD_WORD = r"passw(?:d|or[dt])|passphrase"
# The short words are common in code, so fewer endings are followed after them.
_SHORT_WORDS = (
    r"pass|\bpat|_pat|pepper|psk|pwd?|salt|seed|sess(?:ion)?id|signing|token|credential|creds|cookie"
    r"|appid|auth(?:orization)?|key|encrypt|jwt|hmac|bearer"
)
_NAME = rf"(?:(?i:{_PASSWORD_WORD}|secret|api[ _.-]?key){_REST}|(?i:{_SHORT_WORDS}){_SHORT_REST})"
_PASSWORD = rf"(?:(?i:{_PASSWORD_WORD}|mnemonic){_REST}|(?i:_pass|pwd|_pw)|PASS)"
_VARIABLE = r"(?:TOKEN|SECRET|KEY|_AUTH)[A-Z0-9_]*"

# What stands between a name and its value. An assignment and a pair tie them firmly, and the rest loosely.
_PAINT = rf"(?:(?:\x1b|\\u001b){COLOUR})*"
_CLOSE = rf"{QUOTE}?(?:\]|\*\*)?{_PAINT}{BLANK}*"
_TYPE = r"(?:(?:: *&?)?(?i:(?:secret)?str(?:ing)?|bytes|Optional\[str\]|str \| None) *|\[\] *)"
_ASSIGNS = rf"{_CLOSE}{_TYPE}?(?::=|=>|\?=|:-|<-|%3D|[:=])(?:\*\* )?{BLANK}*{_PAINT}(?:[|>][+-]?{NEXT_LINE})?"
_WRAPPED = rf"{_CLOSE}(?:(?::|{_TYPE}?= ){BLANK}*(?:[(\[\\]?{NEXT_LINE}(?:- )?|\[|[\w.:\[\]]*\((?:default=)?)|=\[)"
# Any type may stand between a name and a string that is assigned to it, and so may the accessors of a property in C#.
_DECLARED = r"(?:: [&A-Za-z][A-Za-z'\[\]<>|?. ]*| As String| \{ get;[a-z; ]*\}) = "
_FALLS_BACK = rf"{QUOTE}?(?:[\])]? *(?:\|\||\?\?|\?:| or|===?)|\) \{{|\)\.(?:unwrap_or|orElse|getOrElse)\() *"
# Terraform's plan, PHP's `var_dump`, and a shell's here-string.
_PRINTED = rf"(?: += {QUOTE}[\w-]*{QUOTE} -> |{QUOTE}\]=>{NEXT_LINE}string\([0-9]+\) |(?: [a-z]+)? <<< ?)"
_PROSE = (
    r"(?: (?:for|of|on) [^\s\x00]+(?: [\w@.-]+){0,3}(?::| is)"
    r"| (?:is|was|(?:is |has been )?(?:re)?set to|to)(?: now)?:?) +"
)
_BESIDE = (
    rf"{QUOTE}?(?:\*\*)?{_PAINT}(?:{BLANK}+|{BLANK}*(?:[,|(>{{]|\xe2\x94\x82|\\u2502|\xe2\x86\x92|\\u2192){BLANK}*)"
)
_LOOSELY = rf"(?:{_WRAPPED}|{_DECLARED}|{_FALLS_BACK}|{_PRINTED}|{_PROSE}|{_BESIDE})(?:\*\*)?"
_BETWEEN_FIELDS = rf"""(?:[ \t"',:={{<>\\]|</(?i:name|key)>|{NEXT_LINE})+"""
_OTHER_FIELD = (
    r"(?:(?i:type|sensitive|description|permissions|secure|secret|slot|noecho|masked|protected|enabled)"
    r"(?:[^\n\\\x00]|\\\")*?)"
)
_PAIRED = (
    rf"{_BETWEEN_FIELDS}(?:{_OTHER_FIELD}{_BETWEEN_FIELDS})*?"
    rf"(?:(?i:(?:parameter|android:)?value|default(?:value)?){QUOTE}?{BLANK}*[:=>]{BLANK}*|<string>)"
)
_THEN_NAME = rf"{QUOTE},{BLANK}*{NEXT_LINE}?{QUOTE}(?i:name|key){QUOTE}: ?{QUOTE}"
_VALUE_FIRST = rf"""(?i:value){QUOTE}: ?{QUOTE}([^"\\\n\x00]+){_THEN_NAME}(\w+)"""

# How values begin.
_OPEN = rf"(?:[bruN@]?{QUOTE}+)?"
_ANY = r"[^\s\x00]"
_UNLIKE_A_NAME = (
    r"[0-9][A-Za-z]|[a-z][0-9]{2}|[A-Z][a-z][A-Z]|[a-z][A-Z]{2}[a-z]|\w[#^@]|[a-z][!$%&*][A-Z]|[A-Z][!$%&*][a-z]"
)
_ODD = rf"""{_OPEN}(?:[^\s"'`\\\x00,;]*?(?:{_UNLIKE_A_NAME})|[a-z]+-[a-z]+-[a-z])"""


def _values_before_names(pattern: Any, data: bytes) -> Iterator[Span]:
    for match in pattern.finditer(data):
        if holds_secret(match[2].decode(), match[1].decode("latin-1")) and look_of(match[1].decode("latin-1")):
            yield match.span(1)


def _rule(gap: str, is_secret: Callable[[Lead, Value], bool], *plainer: str) -> Rule:
    """Any name with an odd value, or else one of the patterns in which a stronger name has a plainer value."""
    source = "|".join([f"{_NAME}({gap}){_ODD}", *plainer])
    return Rule(source, partial(read_values, is_secret=is_secret, in_url=is_in_url), (_SIGN, *plainer))


# The three rules share this sign, which keeps the automaton of the first pass small.
_SIGN = f"{_NAME}(?:{_ASSIGNS}|{_LOOSELY}|{_PAIRED}){_ODD}"
RULES = [
    _rule(_ASSIGNS, is_assigned, f"{_PASSWORD}({_ASSIGNS}){_ANY}", f"{_VARIABLE}(=){_ANY}"),
    _rule(_LOOSELY, is_beside, f"{_PASSWORD}({_LOOSELY})(?:{QUOTE}{_ANY}|[A-Za-z]+[0-9])"),
    _rule(_PAIRED, is_assigned, f"{_PASSWORD}({_PAIRED}){_ANY}"),
    Rule(_VALUE_FIRST, _values_before_names, sign=f"{_THEN_NAME}[A-Z]+_"),
]
