"""Whether a value that follows a name is a secret.

That depends on what the name claims, how firmly the syntax ties the value to it, and what the value looks like.
"""

import re
import string
from typing import NamedTuple

from harnesslog._patterns import lazy_pattern
from harnesslog.redaction.heuristics import Look, is_common_word, is_scrambled, look_of, looks_made_up, looks_random
from harnesslog.redaction.names import Claim, claim_of
from harnesslog.redaction.syntax import Lead, Value

_LETTERS = string.ascii_letters.encode()
_IN_A_NAME = _LETTERS + b"0123456789_.-"
# A name, perhaps with attributes, and then what follows one in code.
_EXPRESSION = lazy_pattern(
    r"[$@&*!(\[:-]*[A-Za-z_][\w$]*+(?:(?:\??\.|::|->)[A-Za-z_$][\w$]*+)*+([(\[<,;)\]}?|=:{+]|!.|$)"
)
_TYPE_NAME = lazy_pattern(r"(?:Private|Public)Key")  # Such as `Ed25519PrivateKey`, which is mixed as finely as a key.
_SECRET_WORD = lazy_pattern(r"(?i)pass|pwd|secret|token|key")


class _Name(NamedTuple):
    text: str
    claim: Claim
    before: bytes  # The sign before it.

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-")


def _name_of(lead: Lead) -> _Name:
    """The pattern found only the end of the name."""
    earliest = max(0, lead.end - 100)
    head = lead.data[earliest : lead.start].rstrip(_IN_A_NAME)
    text, before = lead.data[earliest + len(head) : lead.end].decode("latin-1"), head[-1:]
    if before == b"\\":  # The first letter belongs to an escape, such as `\n`.
        text, before = text[1:], text[:1].encode()
    elif before == b"%":  # So do the first two here, as in `%3Ftoken`.
        text = text[2:]
    # In prose the name may be two words, as in "public key" or "page token".
    if before == b" " and text.lower() in ("key", "token"):
        word = head[len(head[:-1].rstrip(_LETTERS)) :].decode()
        return _Name(text, claim_of(word + text), before)
    return _Name(text, claim_of(text), before)


def _is_code(value: Value) -> bool:
    """Whether a value reads as an expression. A password may do so by chance, but is then scrambled."""
    text = value.text
    if value.quoted:
        # The quote closed a string, as in `"token=" + token + "&"` or `input("Password: ")`.
        return bool(re.match(r"\s|[),;:}\]]+(?:\s|$)|([+.,])[\w$.,()\[\]> +-]*\1$", text))
    if re.match(r"[A-Za-z0-9+/]{30,}=*,", text) and looks_random(text):  # A list of keys in Base64.
        return False
    if "," in text and re.search(r",[A-Za-z]\w+[:=]|&&|\|\|", text):  # Minified code.
        return True
    expression = None if text.replace("_", "").isalnum() else _EXPRESSION.match(text)
    if not expression or looks_random(expression[0]):
        return False
    if "." in expression[0] or "," in text:
        return bool(expression[1]) or not is_scrambled(text)
    return not (is_scrambled(text) or re.search(r"[#%^]|[0-9][a-z].*[]}>][^,;)\]}]|[]})][A-Za-z0-9]|\w&\w", text))


def is_assigned(lead: Lead, value: Value) -> bool:
    """For `name = value` and its kin, and for a pair of a name and a value."""
    text = value.text
    if len(text) < 6 or not (name := _name_of(lead)).claim:
        return False
    if name.claim == Claim.PASSWORD and text.isdigit():
        return len(text) >= 6
    look = look_of(text)
    if look < (Look.GENERATED if name.claim == Claim.KEY else Look.WORDS) or _is_no_name(name, lead.gap, text):
        return False
    # In `NAME=value` and `--name=value`, as in a shell or a `.env` file, a bare word is no variable.
    in_shell = lead.gap == b"=" and (name.text.isupper() or name.is_option) and name.before != b"("
    if _is_code(value) and not (in_shell and name.claim > Claim.KEY and not re.search(r"\.|[a-z_]{4}[(\[]", text)):
        return False
    if text.startswith(('["', "['")):  # The items of a list are judged one by one.
        return False
    if not (value.quoted or in_shell) and _TYPE_NAME.search(text):
        return False
    if look == Look.GENERATED:
        return True
    if look == Look.CHOSEN:
        return in_shell or _is_more_than_a_numbered_name(name, value)
    if " " in text:  # It may be a passphrase, or a label such as "Enter your password".
        return name.claim == Claim.PASSWORD and not re.search(
            r"(?i:pass)|[.:{%]|^[A-Z][a-z]* [a-z]+\b(?!.*[0-9])", text
        )
    if in_shell:
        return text != name.text.lower() and not re.fullmatch(r"[A-Z_]+|[a-z_]*(?:key|token)", text)
    return _are_words_secret(name, lead, value)


def _is_no_name(name: _Name, gap: bytes, text: str) -> bool:
    """Test runners print `PASS: name`, shells keep a folder in `PWD`, and grep prints the file `/etc/passwd:`."""
    if name.text == "PASS":
        return gap != b"="
    return (name.text.upper() in ("PWD", "OLDPWD") and text[0] == "/") or (name.before == b"/" and gap == b":")


def _is_more_than_a_numbered_name(name: _Name, value: Value) -> bool:
    """`token2` and `user1_password` are variables, where `hunter2` and `Summer24` are what people choose."""
    if not re.fullmatch(r"[A-Za-z_]\w*", value.text):
        return True
    if not value.quoted and ("_" in value.text or re.fullmatch(r"(?i)[a-z]*pass[a-z]*[0-9]", value.text)):
        return name.claim == Claim.PASSWORD and bool(re.search(r"[0-9]{2}$", value.text))
    return name.claim == Claim.PASSWORD or bool(
        re.search(r"[0-9].*[0-9]", value.text) and (value.quoted or not value.text.islower())
    )


def _are_words_secret(name: _Name, lead: Lead, value: Value) -> bool:
    """For a value with neither digits nor signs. Words joined by dashes are no name in code."""
    text = value.text
    if re.fullmatch(r"[A-Za-z]+(?:-[A-Za-z]+){2,}", text):
        return name.claim == Claim.PASSWORD or "secret" in name.text.lower() or name.text.isupper()
    if name.claim < Claim.PASSWORD:
        return value.quoted and text.isalpha() and len(text) >= 20 and not _SECRET_WORD.search(text)
    if re.search(r"(?i:pass|pwd)|[./?]|^[A-Z_]+$", text) or not text.isascii():
        return False
    if value.quoted:
        return text != "string"
    # A bare word is a value in a file of settings or a connection string. In code it is a variable or a type.
    after = lead.data[value.end : value.end + 2]
    ends_line = after[:1] in (b"", b"\r", b"\n", b"\0", b"\\", b'"')
    is_field = lead.gap == b"=" and name.before != b"(" and after[:1] not in (b",", b")") and after != b";\n"
    is_word = re.fullmatch(r"[A-Za-z-]+" if is_field else r"[a-z-]{7,}", text) and not is_common_word(text)
    is_attribute = name.text.startswith(("self.", "this."))
    return bool(is_word) and (ends_line or is_field) and not is_attribute and text != "boolean"


def is_beside(lead: Lead, value: Value) -> bool:
    """Where the syntax is loose, the value has to look more like a secret than in an assignment."""
    if len(value.text) < 6 or not (name := _name_of(lead)).claim:
        return False
    look, gap = look_of(value.text), lead.gap
    if not look or _is_no_name(name, gap, value.text):
        return False
    if _is_code(value) or _TYPE_NAME.search(value.text):
        return False
    after = lead.data[value.end + value.quoted : value.end + value.quoted + 2]
    is_random_string = value.quoted and look == Look.GENERATED
    if re.match(rb"\\?\"?:", after) or (not is_random_string and re.search(r":$|^[\w.-]+=[^=]", value.text)):
        # That is the next name, unless it is a random password that happens to hold such a sign.
        is_word = re.match(r"(?:[A-Z0-9_]{4,}|[\w.-]*[a-z]{4}[\w.-]*)[=:]", value.text)
        return name.claim == Claim.PASSWORD and look == Look.GENERATED and not is_word
    is_spaced = not gap.strip(b" \t")
    if name.is_option and is_spaced and name.claim > Claim.KEY:
        is_prose = look == Look.WORDS and not (value.quoted or value.text.count("-") > 1)
        return not (value.text.startswith("-") or is_prose)
    if look == Look.GENERATED:
        # Prose and logs put all kinds of ids after the lone word "key".
        return name.claim > Claim.KEY or not name.text.isalpha() or not name.text.islower() or not is_spaced
    if name.claim < Claim.PASSWORD:
        return name.claim == Claim.TOKEN and looks_made_up(value.text)
    if look == Look.CHOSEN:
        return _is_more_than_a_numbered_name(name, value) and not re.search(r"[/(]|^-", value.text)
    # SQL, Gradle and many servers' settings have only a space before the quotes.
    is_literal = (
        is_spaced
        and value.quoted
        and lead.data[value.start - 1] != ord("`")
        and name.text in ("PASSWORD", "storePassword")
    )
    return (is_literal or value.text.count("-") > 2) and " " not in value.text and "pass" not in value.text.lower()


def is_in_url(lead: Lead) -> bool:
    return _name_of(lead).before in (b"?", b"&")
