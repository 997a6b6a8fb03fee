"""Finds secrets by their shape, in UTF-8.

RE2 never backtracks, and one pass says which rules match at all. Each rule is then searched alone, so a match that is
turned down cannot hide another rule's. To keep repeated searches linear, no rule may read far past its own next start
and then fail.
"""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import re2  # type: ignore[import-untyped]

from harnesslog._forks import PerProcess
from harnesslog.redaction.heuristics import is_common_word, is_key_like, is_setting, looks_random
from harnesslog.redaction.names import is_secret_key, is_secret_variable

Span = tuple[int, int]
Finder = Callable[[Any, bytes], Iterator[Span]]

# A key may follow an escaped line break in JSON, an escaped sign in a URL, or a terminal's colour.
_COLOUR = r"\[[0-9;]{0,12}[mK]"
_START = rf"(?:\b|_|\\[nrt]|%[0-9A-F]{{2}}|{_COLOUR})"
_PREFIXED = "|".join(
    [
        r"sk-(?:ant|proj|svcacct|admin|or|lf)-[\w-]{16,}",  # Anthropic, OpenAI, OpenRouter, Langfuse
        r"sk-[A-Za-z0-9]{20,}",
        r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/=]{24,}",  # Stripe
        r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|ABSK[A-Za-z0-9+/]{60,}=*|bedrock-api-key-[A-Za-z0-9+/]{20,}=*",  # AWS
        r"AIza[\w-]{35}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
        r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{22,}|gl(?:pat|rt|dt|ptt)-[\w-]{20,}",
        r"xox[abeoprs]-[A-Za-z0-9-]{10,}|xapp-[0-9]-[A-Za-z0-9-]{10,}",  # Slack
        r"(?:hf|npm|gsk|r8)_[A-Za-z0-9]{30,}|(?:xai|pplx)-[A-Za-z0-9]{40,}|pypi-AgE[\w-]{40,}",
        r"SG\.[\w-]{22}\.[\w-]{43}|do[opr]_v1_[a-f0-9]{64}|dapi[a-f0-9]{32}|shp(?:at|ss|ca)_[a-f0-9]{32}",
        r"lsv2_(?:pt|sk)_\w{30,}|hv[sb]\.[\w-]{24,}|dckr_pat_[\w-]{20,}|AGE-SECRET-KEY-1[A-Z0-9]{50,}",
    ]
)
_NAME_END = r"(?i:token|secret|passw(?:or)?d|passphrase|key|_pass|_pwd|key_base|cookie|credentials?)"
_QUOTE = r"""\\?["']"""
_BARE = r"\w+/.~!@#%^*$-"
_LINE_END = r"(?:[\r\n\x00]|\\[rn]|$)"
_FEW_ARGUMENTS = r"(?: +[^\s\x00|;&]+){0,8}"
# What stands between a name and its value in tables, XML, calls, typed code and Kubernetes' lists.
_GAP = rf"""(?:[ \t:=,>"'`\\]|\x1b{_COLOUR}|\b(?:str|string|b|r)\b|\s+value:|"value")+"""
_KEY_BODY = re.compile(rb"[A-Za-z0-9+/=]{40,}")
_NAME = re.compile(rb"[\w-]*")
# A reference to a value, a template or an example. None of them is the secret itself.
_STAND_IN = re.compile(rb"\$[{(]|\$[A-Za-z_]+$|\{|<|%[(s]|\[REDACTED|\*+$|\.\.\.|(?i:your[_-]|x+$)")
# An attribute, a name, a number or a colour. The quantifiers are possessive, because this is Python's engine.
_CODE = re.compile(
    rb"[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)++"
    rb"|[A-Za-z_]++(?:[0-9]{1,5}+(?:_|[A-Z][a-z]{2})[A-Za-z_]*+){0,2}+[0-9]{0,3}"
    rb"|[0-9._-]++|#[0-9A-Fa-f]{6}"
)


def _secret_group(pattern: Any, data: bytes) -> Iterator[Span]:
    for match in pattern.finditer(data):
        if not _STAND_IN.match(match[1]):
            yield match.span(1)


def _url_passwords(pattern: Any, data: bytes) -> Iterator[Span]:
    for start, end in _secret_group(pattern, data):
        is_port = re.match(rb"[0-9]+[?#,/]", data[start:end])  # With an address somewhere after it.
        if not (is_port or data.startswith(b"@sha256:", end)):  # That follows the tag of an image.
            yield start, end


def _credentials(pattern: Any, data: bytes) -> Iterator[Span]:
    """After the word `Bearer`, which prose uses too."""
    for match in pattern.finditer(data):
        if not re.fullmatch(rb"[A-Z]?[a-z./_-]+|[A-Z_]+", match[1]):
            yield match.span(1)


def _assigned(pattern: Any, data: bytes) -> Iterator[Span]:
    """The value in `name = value`, where the name is a secret's and the value is not code."""
    for match in pattern.finditer(data):
        name_end = match.end(1)
        name = _name_before(data, name_end)
        start, end = match.span(2)
        quoted = data[start - 1] in b"\"'"
        is_called = not quoted and data[end : end + 1] in (b"(", b"[")
        in_shell = name.isupper() and start == name_end + 1
        if not is_called and _is_secret(name, data[start:end][:200], quoted=quoted, in_shell=in_shell):
            yield start, end


def _name_before(data: bytes, end: int) -> str:
    backwards = _NAME.match(data[max(0, end - 60) : end][::-1])
    return backwards[0][::-1].decode() if backwards else ""


def _random_after_a_name(pattern: Any, data: bytes) -> Iterator[Span]:
    """Whatever the syntax, a random string right after a secret's name is that secret."""
    for match in pattern.finditer(data):
        name = _name_before(data, match.end(1)).removesuffix("-data")
        in_url = data[max(0, match.start() - 1) : match.start()] in (b"?", b"&")
        named = is_secret_key(name) or (name.isupper() and is_secret_variable(name))
        if (named or in_url or name.lower().endswith(("auth", "pwd"))) and looks_random(match[2].decode()):
            yield match.span(2)


def _rest_of_line(pattern: Any, data: bytes) -> Iterator[Span]:
    """A bare password in YAML or a `.env` file, which may be a word or hold any sign."""
    for start, end in _secret_group(pattern, data):
        value = data[start:end][:200]
        text = value.decode("latin-1")
        is_word = re.fullmatch(r"[a-z]{8,}", text) and "pass" not in text and not is_common_word(text)
        is_code = _CODE.fullmatch(value) or text[-1] in ",;:)]>{([" or not re.search(r"[0-9]", text)
        if is_word or not (is_code or is_setting(text)):
            yield start, end


def _is_secret(name: str, value: bytes, *, quoted: bool, in_shell: bool) -> bool:
    """`in_shell` is for `NAME=value`, as in a shell or a `.env` file, where a bare word is no variable."""
    if len(value) < 6 or _STAND_IN.match(value) or is_setting(value.decode("latin-1")):
        return False
    if not is_secret_key(name):
        if not (name.isupper() and is_secret_variable(name)):
            return False
        if name.endswith("KEY") and not is_key_like(value.decode("latin-1")):
            return False
    # People choose words as passwords, but a label or an attribute is none.
    is_password = "pass" in name.lower() and b"pass" not in value.lower() and b"." not in value
    if b" " in value:
        return is_password and name.islower()
    if not _CODE.fullmatch(value):
        return True
    if in_shell and value != name.lower().encode() and not (value.isupper() or b"." in value):
        return True
    is_long_word = value.isalpha() and len(value) >= 20
    return (quoted and (is_password or is_long_word)) or (is_password and value[-1:].isdigit())


def _private_keys(pattern: Any, data: bytes) -> Iterator[Span]:
    """The lines after a PEM header, even if they are numbered, escaped or cut short. Code may hold a header alone."""
    headers = [match.span() for match in pattern.finditer(data)]
    for (_, start), (limit, _) in pairwise([*headers, (len(data), 0)]):
        footer = data.find(b"-----END", start, limit)
        end = start
        for line in _KEY_BODY.finditer(data, start, limit if footer < 0 else footer):
            if line.start() - end > 300:
                break
            end = line.end()
        if end > start:
            yield start, footer if 0 <= footer - end <= 300 else end
        elif 16 <= footer - start <= 300 and re.fullmatch(rb"(?:[\sA-Za-z0-9+/=.]|\\n)+", data[start:footer]):
            yield start, footer


_RULES: list[tuple[str, Finder]] = [
    (rf"{_START}({_PREFIXED})", _secret_group),
    (rf"{_START}(eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w.-]*[\w-])", _secret_group),  # JWT
    (r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----", _private_keys),
    (r"""://[^\s/:"'?#\x00]*:([^\s/"'\x00]+)@[\w\[]""", _url_passwords),
    (r"""(?:postgres(?:ql)?|mysql|mongodb|redis|amqp)[\w+]*://[^\s/:@\x00]*:([^\s"'@\x00]+)@\w""", _url_passwords),
    (r"https://([A-Za-z0-9]{32,})(?::x-oauth-basic|:)?@", _secret_group),  # A token in the place of the user.
    (r"hooks\.slack\.com/services/([\w/]{20,})", _secret_group),
    (r"(?i:[?&](?:sig|x-amz-signature|x-goog-signature))=([\w%+/=-]{20,})", _secret_group),
    (r"(?i:bearer) +([\w.~+/-]{15,}[\w~+/-]=*)", _credentials),
    (
        rf"(?i:authorization)(?:{_QUOTE})?\]? *[:=] *(?:{_QUOTE})?(?i:bearer|basic|token)(?: +|%20)([\w.~+/-]{{6,}}=*)",
        _secret_group,
    ),
    (r"""(?i:cookie): *([\w.-]+=[^\r\n"'\\\x00]{8,})""", _secret_group),
    (rf"""({_NAME_END})(?:{_QUOTE}\]?)? *(?::|=|:=|=>) *{_QUOTE}([^\s"'\\\x00][^\r\n"'\\\x00]*){_QUOTE}""", _assigned),
    (rf"({_NAME_END}) *[:=] *([A-Za-z_+/.~!@#%^*$-]*[0-9][{_BARE}]*=*)", _assigned),
    (rf"--(?:[a-z]+-)?(?:token|password|secret|api-key) +([A-Za-z_+/.]+[0-9][{_BARE}]{{4,}})", _secret_group),
    (r"""(?:--password|(?:WITH|ENCRYPTED|LOGIN) PASSWORD|IDENTIFIED BY) +["']([^\r\n"'\x00]+)["']""", _secret_group),
    (r"(?i:<(?:password|secret)>)([^\s<>\x00]+)</", _secret_group),
    (r"machine [\w.-]+\s+login [\w.@-]+\s+password ([^\s\x00]+)", _secret_group),  # .netrc
    (rf"""curl{_FEW_ARGUMENTS} +(?:-u|--user) ["']?[\w.@-]+:([^\s"'\x00]+)""", _secret_group),
    (rf"""\bmysql(?:dump|admin)? +-[hu]\w*{_FEW_ARGUMENTS} -p["']?([^\s"'\x00]+)""", _secret_group),
    (rf"({_NAME_END}|(?i:auth|authorization|pwd|key-data)){_GAP}([\w+/-]{{20,}}=*)", _random_after_a_name),
    (rf"""(?:(?i:password): +|(?:PASSWORD|SECRET|_PASS)=)([^\s"'`\\\x00]{{6,}}){_LINE_END}""", _rest_of_line),
    (r"""(TOKEN|SECRET|PASSWORD|PASSWD|KEY|_PASS)=([^\s"'\\;&,()\[\]`\x00]{6,})""", _assigned),
]


def _compile() -> tuple[Any, list[Any]]:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.log_errors = False
    options.max_mem = 16 * 2**20
    re2.purge()  # or a child would get its parent's patterns from the cache
    any_rule = re2.Set.SearchSet(options)
    for source, _ in _RULES:
        any_rule.Add(source.encode())
    any_rule.Compile()
    return any_rule, [re2.compile(source.encode(), options) for source, _ in _RULES]


# RE2 holds a lock while it searches, so a forked child cannot use patterns that its parent's threads were using.
_compiled = PerProcess(_compile)


def find_secrets(data: bytes) -> Iterator[Span]:
    """Where the secrets are, in no order. None of them reaches across a NUL byte, which may so join many texts."""
    any_rule, patterns = _compiled.get()
    for index in any_rule.Match(data) or ():
        _, find = _RULES[index]
        yield from find(patterns[index], data)
