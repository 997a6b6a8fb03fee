"""Secrets that are known by their own shape, wherever they stand."""

import re
from base64 import b64decode
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from harnesslog._patterns import lazy_pattern
from harnesslog.redaction.heuristics import SAMPLE, is_scrambled, looks_random
from harnesslog.redaction.syntax import QUOTE, START, Rule, Span, first_group

# These are sure enough to be masked whatever their characters are.
_PREFIXED = "|".join(
    [
        r"sk-(?:ant|proj|svcacct|admin|or|lf)-[\w-]{16,}",  # Anthropic, OpenAI, OpenRouter, Langfuse
        r"sk-[A-Za-z0-9]{20,}",
        r"[sr]k_(?:live|test|prod)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/=]{24,}",  # Stripe
        r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b|ABSK[A-Za-z0-9+/]{60,}=*|bedrock-api-key-[A-Za-z0-9+/]{20,}=*",  # AWS
        r"AIza[\w-]{35}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
        r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{22,}|gl(?:pat|rt|dt|ptt)-[\w-]{20,}(?:\.[0-9a-z]{2}\.?\w{7,})?",
        r"xox[abeoprs]-[A-Za-z0-9-]{10,}|xapp-[0-9]-[A-Za-z0-9-]{10,}",  # Slack
        r"(?:hf|npm|gsk|r8)_[A-Za-z0-9]{30,}|(?:xai|pplx)-[A-Za-z0-9]{40,}|pypi-AgE[\w-]{40,}",
        r"SK[0-9a-f]{32}\b|pat-(?:na|eu)[0-9]-[0-9a-f-]{36}|00D\w{12}![\w.]{40,}",  # Twilio, HubSpot, Salesforce
        r"A3-[A-Z0-9]{6}-[A-Z0-9-]{29,30}",  # 1Password
        r"npg_[A-Za-z0-9]{12,}|AVNS_[\w-]{19}\b|SWMTKN-1-[A-Za-z0-9-]{40,}",  # Neon, Aiven, Docker Swarm
        r"SG\.[\w-]{22}\.[\w-]{43}|do[opr]_v1_[a-f0-9]{64}|dapi[a-f0-9]{32}|shp(?:at|ss|ca)_[a-f0-9]{32}",
        r"lsv2_(?:pt|sk)_\w{30,}|hv[sb]\.[\w-]{24,}|dckr_pat_[\w-]{20,}|AGE-SECRET-KEY-1[A-Z0-9]{50,}",
    ]
)
# These begin a secret if a long random text follows.
_PREFIXES = [
    r"1//0|APA91b|AQVN|LTAI|HRKU-|sha256~|cf[au]t_|cfk_|v1\.0-|fm[12][ar]?_|fo1_|(?:pul|tskey|tk-us|ico)-",  # Clouds
    r"gl(?:cbt|ffct|ft|imt|agent|oas|soat)-|GR1348941|ATATT3|ATCTT3|ATBB|CCIPAT_|API-|[ps]at\.|(?:bkua|sgp)_",  # Builds
    r"AKCp|cmVmdGtu|CLOJARS_|rubygems_|sq[apu]_|eyJhdXRocyI6",  # Registries and scanners
    r"gl(?:c|sa)_|eyJrIjoi|sntry[su]_|NRA[AK]-|NRII-|dt0[cs]0[0-9]\.|phx_",  # Monitoring
    r"ops_eyJ|dp\.(?:pt|st|sa|ct)\.|ory_[a-z]+_",  # Vaults and identity
    r"EAA[A-Z]|sq0(?:atp|csp)-|EZ[AT]K|FLWSECK[_-]|(?:shppa|duffel_test|shippo_test)_",  # Commerce
    r"(?:sbp|nfp|rnd|napi|vcp|xau|pscale_[a-z]+)_",  # Hosting and databases
    r"sk[_-]|(?:pcsk|fw|jina|wandb_v1|api_org)_|(?:tvly|nvapi|csk|fc)-",  # Models and search
    r"PMAK-|CFPAT-|pat[A-Za-z0-9]{14}\.|sk\.eyJ|sl\.|(?:ntn|pnu|rdme|figd|tfp|re)_|(?:xkeysib|xsmtpsib|p8e|fio-u)-",
    # Many vendors put one of these words after their own name, as in `lin_api_`.
    r"(?:api|key|pat|secret|token|live|prod)[_-]",
]
# These stand inside a secret, or at its end.
_MARKS = [
    r"Q~[\w~.-]{8}",  # Microsoft Entra
    r"JQQJ99|\+ASt",  # Azure's services
    r"\.atlasv1\.",  # Terraform Cloud
    r"_mmk\b",  # MaxMind
    r":AA[\w-]{33}\b",  # Telegram
    r"-us[0-9]{1,2}\b",  # Mailchimp
    r"\b[MNO][DTjz][A-Za-z0-9]{22,24}\.[\w-]{6}\.",  # Discord
]
_RANDOM_REST = r"[\w+/.-]*(?:[0-9][A-Za-z]+[0-9]|[a-z][A-Z]+[a-z][A-Z])(?:\.?[\w+/-])*=*"
# Ids and public keys are written as a prefix and random text too. Most are shorter than a secret, and these are not.
_PUBLIC_PREFIX = lazy_pattern(
    rb"(?:[a-z0-9]+[_-])*(?:pk|pub|public|phc|cs|id|cache|sha[0-9]+|md5|chatcmpl|gen"
    rb"|asset|batch|build|disk|doc|event|file|image|item|job|node|order|run|task|thread|trace|user)[_-]"
)
_TOKEN = lazy_pattern(rb"(?:\.*+[\w~+/-])*+=*+")
_TOKEN_BACKWARDS = lazy_pattern(rb"[\w~.+/-]*")
_KEY_BODY = lazy_pattern(rb"[A-Za-z0-9+/=]{40,}")
_BASE64_FIELD = lazy_pattern(rb"""[\w"]: \\*"?([A-Za-z0-9+/]{6,}+={0,2})(?![\w.:/-])""")
_DOCUMENT = 2**16


def _after_prefixes(pattern: Any, data: bytes) -> Iterator[Span]:
    for match in pattern.finditer(data):
        start, end = match.span(1)
        # After these it is a public key, or a part of a longer encoded text.
        is_public = data.endswith((b"+", b"sha256=", b"pk_", b"pub_", b"public_", b"cache-", b"cache_"), 0, start)
        is_public = is_public or re.fullmatch(rb"[A-Za-z0-9+/]{20}/", data[max(0, start - 21) : start]) is not None
        if _is_random(match[1]) and not is_public:
            yield start, end


def _after_unknown_prefixes(pattern: Any, data: bytes) -> Iterator[Span]:
    """New vendors appear faster than any list grows, and nearly all of them write a key in this way."""
    for match in pattern.finditer(data):
        if looks_random(match[1].decode()) and _is_random(match[1]) and not _PUBLIC_PREFIX.match(match[1]):
            yield match.span(1)


def _around_marks(pattern: Any, data: bytes) -> Iterator[Span]:
    end = 0
    while match := pattern.search(data, end):
        before = _TOKEN_BACKWARDS.match(data[max(end, match.start() - 100) : match.start()][::-1])
        after = _TOKEN.match(data, match.end())
        assert before and after
        start, end = match.start() - before.end(), after.end()
        start += data[start - 1 : start] == b"\\"  # That letter belongs to an escape, such as `\n`.
        # Any few characters turn up somewhere in an encoded file, which is far longer than a key.
        if 30 <= end - start <= 110 and before.end() < 100 and is_scrambled(data[start:end].decode()):
            yield start, end


def _is_random(token: bytes) -> bool:
    """Names, paths and UUIDs are made of short pieces, and a file that is named by its hash has an ending."""
    pieces = re.split(rb"[_./~-]", token[:SAMPLE])
    longest = max(pieces, key=len)
    is_mixed = len(longest) >= 20 or (len(longest) >= 10 and looks_random(token[-40:].decode()))
    return len(token) >= 24 and is_mixed and is_scrambled(longest.decode()) and not re.search(rb"\.[a-z]{2,4}$", token)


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


def _encoded_private_keys(pattern: Any, data: bytes) -> Iterator[Span]:
    """A whole PEM file in Base64, as Kubernetes keeps it. A certificate begins alike, and is no secret."""
    for match in pattern.finditer(data):
        if b"PRIVATE" in b64decode(match[0][:40]):
            yield match.span()


def _kubernetes_secrets(pattern: Any, data: bytes) -> Iterator[Span]:
    """Every Base64 value in a manifest of the kind `Secret`, whose data may come before or after the kind."""
    end = 0
    kinds = [match.start() for match in pattern.finditer(data)]
    for kind, following in pairwise([*kinds, len(data)]):
        start, end = max(end, kind - _DOCUMENT), min(following, kind + _DOCUMENT)
        for border in (b"apiVersion", b"---", b"\0"):
            start = max(start, data.rfind(border, start, kind))
            if (found := data.find(border, kind + 40 * (border == b"apiVersion"), end)) >= 0:
                end = found
        for field in _BASE64_FIELD.finditer(data, start, end):
            if len(field[1]) % 4 == 0 and (field[1].endswith(b"=") or is_scrambled(field[1].decode())):
                yield field.span(1)


RULES = [
    Rule(rf"{START}({_PREFIXED})", first_group),
    Rule(rf"{START}(eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w.-]*[\w-])", first_group),  # JWT
    Rule(rf"{START}((?:{'|'.join(_PREFIXES)}){_RANDOM_REST})", _after_prefixes),
    Rule(
        r"""(?:^|[\s"'`=:(\x00]|\\[nt])((?:[a-z][a-z0-9]{1,11}[_-]){1,3}"""
        r"(?:[A-Za-z0-9]{4,20}[_-])?[A-Za-z0-9]{30}(?:\.?[\w-])*)",
        _after_unknown_prefixes,
        sign=r"[_-][A-Za-z0-9]*(?:[A-Z][a-z]*[0-9]|[0-9][a-z]*[A-Z])[A-Za-z0-9]{4}",
    ),
    Rule("|".join(_MARKS), _around_marks),
    Rule(r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----", _private_keys),
    Rule(r"LS0tLS1CRUdJTi[A-Za-z0-9+/]{26,}=*", _encoded_private_keys),
    Rule(rf"kind{QUOTE}?: {QUOTE}?Secret\b", _kubernetes_secrets),
]
