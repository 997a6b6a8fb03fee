"""Whether a value that follows a name is a secret.

That depends on what the name claims, how firmly the syntax ties the value to it, and what the value looks like. In
each match, the first group is the end of the name, the second is the gap, and the third is the start of the value.
"""

import re
from typing import Any, NamedTuple

from harnesslog.redaction.heuristics import Look, is_common_word, is_scrambled, look_of, looks_random
from harnesslog.redaction.names import Claim, claim_of
from harnesslog.redaction.syntax import Value

_NAME_BACKWARDS = re.compile(rb"[\w.-]*")
_WORD_BACKWARDS = re.compile(rb" [A-Za-z]+")
# A name, perhaps with attributes, and then what follows one in code.
_EXPRESSION = re.compile(
    r"[$@&*!(\[:-]*[A-Za-z_][\w$]*+(?:(?:\??\.|::|->)[A-Za-z_$][\w$]*+)*+([(\[<,;)\]}?|=:{+]|!.|$)"
)
_TYPE_NAME = re.compile(r"(?:Private|Public)Key")  # Such as `Ed25519PrivateKey`, which is mixed as finely as a key.
_SECRET_WORD = re.compile(r"(?i)pass|pwd|secret|token|key")


class _Name(NamedTuple):
    text: str
    claim: Claim
    before: bytes  # The sign before it.

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-")


def _name_of(match: Any) -> _Name:
    data, end = match.string, match.end(1)
    backwards = data[max(0, end - 100) : end][::-1]
    found = _NAME_BACKWARDS.match(backwards, len(match[1]) if len(match[1]) < 100 else 0)
    length = found.end() if found else 0
    if backwards[length : length + 1] == b"\\":  # The first letter belongs to an escape, such as `\n`.
        length -= 1
    text = backwards[:length][::-1].decode("latin-1")
    if backwards[length : length + 1] == b"%":  # So do the first two here, as in `%3Ftoken`.
        text = text[2:]
    # In prose the name may be two words, as in "public key" or "page token".
    word = _WORD_BACKWARDS.match(backwards, length) if text.lower() in ("key", "token") else None
    claim = claim_of(word[0][::-1].decode() + text if word else text)
    return _Name(text, claim, backwards[length : length + 1])


def _is_code(value: Value) -> bool:
    """Whether a value reads as an expression. A password may do so by chance, but is then scrambled."""
    text = value.text
    if value.quoted:
        # The quote closed a string, as in `"token=" + token + "&"` or `input("Password: ")`.
        return bool(re.match(r"\s|[),;:}\]]+(?:\s|$)|([+.,]).*\1$", text))
    if re.search(r",[A-Za-z]\w+[:=]|&&|\|\|", text) and "," in text:  # Minified code.
        return True
    expression = _EXPRESSION.match(text)
    if not expression or re.fullmatch(r"\w+", text) or looks_random(expression[0]):
        return False
    if "." in expression[0] or "," in text:
        return bool(expression[1]) or not is_scrambled(text)
    return not (is_scrambled(text) or re.search(r"[#%^]|[0-9][a-z].*[]}>][^,;)\]}]", text))


def is_assigned(match: Any, value: Value) -> bool:
    """For `name = value` and its kin, and for a pair of a name and a value."""
    name, look, text = _name_of(match), look_of(value.text), value.text
    if name.claim == Claim.PASSWORD and text.isdigit():
        return len(text) >= 6
    if not (name.claim and look) or _is_no_name(name, match[2], text):
        return False
    # In `NAME=value` and `--name=value`, as in a shell or a `.env` file, a bare word is no variable.
    in_shell = match[2] == b"=" and (name.text.isupper() or name.is_option) and name.before != b"("
    if _is_code(value) and not (in_shell and name.claim > Claim.KEY and not re.search(r"\.|[a-z_]{4}[(\[]", text)):
        return False
    if not (value.quoted or in_shell) and _TYPE_NAME.search(text):
        return False
    if look == Look.GENERATED or name.claim == Claim.KEY:
        return look == Look.GENERATED
    if look == Look.CHOSEN:
        return in_shell or _is_more_than_a_numbered_name(name, value)
    if " " in text:  # It may be a passphrase, or a label such as "Enter your password".
        return name.claim == Claim.PASSWORD and not re.search(
            r"(?i:pass)|[.:{%]|^[A-Z][a-z]* [a-z]+\b(?!.*[0-9])", text
        )
    if in_shell:
        return text != name.text.lower() and not re.fullmatch(r"[A-Z_]+|[a-z_]*(?:key|token)", text)
    return _are_words_secret(name, match, value)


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


def _are_words_secret(name: _Name, match: Any, value: Value) -> bool:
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
    after = match.string[value.end : value.end + 2]
    ends_line = after[:1] in (b"", b"\r", b"\n", b"\0", b"\\", b'"')
    is_field = match[2] == b"=" and name.before != b"(" and after[:1] not in (b",", b")") and after != b";\n"
    is_word = re.fullmatch(r"[A-Za-z-]+" if is_field else r"[a-z-]{7,}", text) and not is_common_word(text)
    is_attribute = name.text.startswith(("self.", "this."))
    return bool(is_word) and (ends_line or is_field) and not is_attribute and text != "boolean"


def is_beside(match: Any, value: Value) -> bool:
    """Where the syntax is loose, the value has to look more like a secret than in an assignment."""
    name, look, gap = _name_of(match), look_of(value.text), match[2]
    if not (name.claim and look) or _is_no_name(name, gap, value.text):
        return False
    if _is_code(value) or _TYPE_NAME.search(value.text):
        return False
    after = match.string[value.end + value.quoted : value.end + value.quoted + 2]
    if re.match(rb"\\?\"?:", after) or re.search(r":$|^[\w.-]+=[^=]", value.text):  # That is the next name.
        return name.claim == Claim.PASSWORD and look == Look.GENERATED and not re.match(r"[\w.-]{4,}[=:]", value.text)
    is_spaced = not gap.strip(b" \t")
    if name.is_option and is_spaced and name.claim > Claim.KEY:
        is_word = look == Look.WORDS and not (value.quoted or value.text.count("-") > 1)
        return not (value.text.startswith("-") or is_word)
    if look == Look.GENERATED:
        # Prose and logs put all kinds of ids after the lone word "key".
        return name.claim > Claim.KEY or not name.text.isalpha() or not name.text.islower() or not is_spaced
    if name.claim < Claim.PASSWORD:
        return False
    if look == Look.CHOSEN:
        return _is_more_than_a_numbered_name(name, value) and not re.search(r"[/(]|^-", value.text)
    # SQL, Gradle and many servers' settings have only a space before the quotes.
    is_literal = is_spaced and value.quoted and match[3][:1] != b"`" and name.text in ("PASSWORD", "storePassword")
    return (is_literal or value.text.count("-") > 2) and " " not in value.text and "pass" not in value.text.lower()


def is_in_url(match: Any) -> bool:
    return _name_of(match).before in (b"?", b"&")
