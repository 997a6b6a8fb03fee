"""What a value looks like, for where its name alone cannot say whether it is a secret."""

import re
import string
from enum import IntEnum
from itertools import groupby

from harnesslog._patterns import lazy_pattern

SAMPLE = 200  # No more of a value than this is judged, which keeps the time linear.

# Settings, and the defaults of development databases. Masked wherever they appear, they would mangle prose and code.
_COMMON_WORDS = {
    *("changeme", "development", "disabled", "external", "include", "internal", "localhost", "optional"),
    *("password", "placeholder", "postgres", "postgresql", "production", "required", "same-origin", "undefined"),
}
# A version or a range of them, a date, or a path.
_SETTING = lazy_pattern(
    r"[~^<>=v]*[0-9]{1,4}\.[0-9]{1,4}\.[0-9x]{1,4}|[0-9]{4}-[0-9]{2}-[0-9]{2}(?:T[0-9:.+Z-]*)?"
    r"|(?:~|\.\.?|/(?:etc|home|opt|root|run|srv|tmp|usr|var|Users))/[\w./-]+"
)
_ID = lazy_pattern(r"(?:toolu|srvtoolu|msg|call|resp|req|pk_live|pk_test)_")
_STAND_IN = lazy_pattern(r"\$(?:[A-Za-z_:]+[0-9]?|[A-Z0-9]+_[A-Z0-9_]+)$|\$[{(]|[{<]|#\{|%[(s]|%\w+%$")
# A random password may begin as a stand-in does, but it does not go on with a well-formed name.
_REFERENCE = lazy_pattern(
    r"[$#%]?[{<(]+[.$]?(?:[A-Z][A-Z0-9_]{2,}|[\w.-]*[a-z]{4}[\w.-]*|[a-z0-9_]+(?=[}>)]))(?:[}>):(\[|,]|$)"
    r"|\$[A-Z0-9_:]+$|%\w+%$|.*[ \"']"
)
_EXAMPLE = lazy_pattern(r"\[(?i:redacted|filtered|hidden)|\*+$|\.\.\.|(?i:your[_-]|x+$)")
# An address, a file, a colour, a number with its unit, or a file's line as grep and compilers print it.
_OTHER_THING = lazy_pattern(
    r"[a-z][a-z0-9+]*://|arn:|urn:|(?i:sha(?:1|256|384|512))[:-]|[\w.+-]+@[\w-]+\.[a-z.]+$|#[0-9A-Fa-f]{6}$"
    r"|[\w./-]*\.(?:pem|key|crt|pub|p12|jks|json|ya?ml|txt|md|html|py|[jt]sx?|go|rs)\b|(?:/[a-z_.-]+[0-9]?){2,}/?$"
    r"|[0-9.:,_-]+[a-z]{0,5}$|[0-9]+[:-](?:[0-9]+:|[a-z]+$)"
)
# Each character becomes the first of its kind, so that `Key42!` reads `Aaa00!`.
_KINDS = bytes.maketrans(
    f"{string.ascii_lowercase}{string.ascii_uppercase}{string.digits}!#$%&*@^?~".encode(),
    b"a" * 26 + b"A" * 26 + b"0" * 10 + b"!" * 10,
)
# These are the places where random text changes in a way that the names in code seldom do.
_SEAMS = (b"a0", b"A0", b"0a", b"0A", b"aA", b"AAa")
_DIGIT_OR_SIGN = lazy_pattern(r"[0-9]|[!#$%&*@^](?<=\w.)")
_TECHNICAL_NUMBER = lazy_pattern(
    r"(?i)(?:sha|base|b|utf|u?int|bytes|float|aes|md|oauth|x|ed|rsa|[ehr]s|argon|pbkdf|pkcs|rfc|iso|latin|win|v)[_-]?[0-9]+"
)


class Look(IntEnum):
    """How much a value looks like a secret, whatever its name."""

    NOTHING = 0  # A setting, an example, or a reference to a value.
    WORDS = 1
    CHOSEN = 2  # Letters with digits or signs, as people make up passwords.
    GENERATED = 3


def look_of(value: str) -> Look:
    value = value[:SAMPLE]
    # Most keys are only letters and digits, so they cannot be any of the other things that are looked for below.
    if len(value) >= 12 and value.isascii() and value.isalnum() and is_scrambled(value):
        return Look.GENERATED
    if len(value) < 6 or is_stand_in(value) or is_setting(value) or _ID.match(value) or _OTHER_THING.match(value):
        return Look.NOTHING
    if " " in value or not value.isascii():
        return Look.WORDS
    if is_scrambled(value):
        return Look.GENERATED if len(value) >= 12 else Look.CHOSEN
    # A constant's name, such as `DB_PASSWORD_2`, is no password. Neither is `sha256`.
    if not _DIGIT_OR_SIGN.search(value) or re.fullmatch(r"[A-Z0-9]*_[A-Z0-9_]*", value):
        return Look.WORDS
    plain = _TECHNICAL_NUMBER.sub(_without_number, value)
    is_mixed = _DIGIT_OR_SIGN.search(plain) and re.search(r"[A-Za-z]", plain)
    return Look.CHOSEN if is_mixed else Look.WORDS


def _without_number(found: re.Match[str]) -> str:
    begins_a_word = found[0][0].isupper() or not found.string[: found.start()][-1:].isalpha()
    return "x" if begins_a_word else found[0]


def is_scrambled(value: str) -> bool:
    """Whether letters, cases, digits and signs are mixed more finely than in the names of code."""
    sample = value[-64:]
    # The capital that begins a word, as in `getUser`, makes no seam.
    kinds = sample.encode(errors="replace").translate(_KINDS).replace(b"Aaa", b"_aa")
    seams = sum(map(kinds.count, _SEAMS)) + kinds.count(b"!", 0, -1)
    if seams >= max(3, len(sample) / 8):
        return True
    # A short random text may have few seams by chance, but it also has fewer vowels than words do.
    if not (seams and len(sample) >= 14 and sample.isalnum()) or sample.islower() or sample.isupper():
        return False
    return sum(map(sample.lower().count, "aeiou")) < len(sample) * 0.26


def looks_made_up(value: str) -> bool:
    """Capitalised words and a number, as people choose a password that has to pass a check."""
    return bool(re.fullmatch(r"(?:[A-Z][a-z]{2,}){1,4}[!#$%&*@_-]?[0-9]{2,6}[!#$%&*@?]*", value)) and (
        look_of(value) >= Look.CHOSEN
    )


def is_stand_in(value: str) -> bool:
    """A reference to a value, a template or an example. None of them is the secret itself."""
    if _STAND_IN.match(value):
        return bool(_REFERENCE.match(value)) or not is_scrambled(value)
    return bool(_EXAMPLE.match(value))


def is_common_word(value: str) -> bool:
    return value.lower() in _COMMON_WORDS


def is_setting(value: str) -> bool:
    """Such as `"cookie": "^0.7.1"`, `credentials: "include"` or `PRIVATE_KEY=/run/secrets/key`."""
    return value in ("include", "omit", "same-origin") or bool(_SETTING.fullmatch(value))


def looks_random(value: str) -> bool:
    """Both cases and digits, mixed more finely than in any name. A hash has one case, and does not count."""
    sample = value[:SAMPLE]
    kinds = [kind for kind, _ in groupby((c.isdigit(), c.isupper()) for c in sample if c.isalnum())]
    return len(sample) >= 20 and len(set(kinds)) == 3 and len(kinds) >= 0.45 * len(sample) and not _ID.match(sample)
