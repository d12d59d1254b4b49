"""Words that name a secret, such as "password" or "api_key": as RE2 patterns, and as tests for a label."""

from __future__ import annotations

import json
import re

from mastwatch.privacy.values import is_plain

# These two words for password are also the endings of ordinary words, so they match only as whole words.
_WHOLE_WORDS = ("senha", "heslo")
_ASCII_WORDS = (
    *("passwort", "kennwort", "mot[ _]de[ _]passe", "contrasena", "wachtwoord", "adgangskode", "passord"),
    *("salasana", "kata[ _]sandi"),
)
_OTHER_WORDS = (
    *("contraseña", "hasło", "lösenord", "jelszó", "şifre", "mật khẩu", "пароль", "κωδικός πρόσβασης"),
    *("密码", "密碼", "口令", "パスワード", "비밀번호", "รหัสผ่าน", "पासवर्ड", "كلمة المرور", "סיסמה"),
)
_SPELLINGS = sorted({spelt for word in _OTHER_WORDS for spelt in (word, word.capitalize(), word.upper())})
_FULL_WIDTH_SIGNS = {"\N{FULLWIDTH COLON}": ":", "\N{FULLWIDTH EQUALS SIGN}": "="}

# The rules search an ASCII copy of the text, with one byte for each character. In that copy, each letter of a word from
# `_OTHER_WORDS` is replaced by this byte.
_STAND_IN = "\x01"
_FOLDED = re.compile("|".join((*_SPELLINGS, *_FULL_WIDTH_SIGNS)))
_ESCAPED_IN_JSON = (re.escape(json.dumps(spelt)[1:-1]).replace("\\\\", r"\\+") for spelt in _SPELLINGS)

NON_ASCII_PASSWORD = "|".join(_SPELLINGS)
"""Finds, in UTF-8, the words that `as_ascii` replaces."""
PASSWORD = "|".join(
    (
        r"pass(?:word|wd|phrase|code)s?|(?:[_-]|key|require|store)pass|pwd|_pw\b",
        *_ASCII_WORDS,
        *(rf"(?:\b|_){word}" for word in _WHOLE_WORDS),
        *_ESCAPED_IN_JSON,
        r"\x01\x01+",
    )
)
_KEY_KINDS = "api|access|account|app|auth|client|encryption|license|master|private|secret|shared|signing|subscription"
NAME = rf"(?i:({PASSWORD})|(secrets?)|token|credentials?|(?:{_KEY_KINDS})[ _-]?keys?|(authorization)|(cookies?))"
"""Matches the name of any secret. Its groups match a password, "secret", an `Authorization` header and a cookie."""

SHORTEST_SECRET, SHORTEST_TOKEN = 6, 8
LONGEST_LABEL = 80

_PASSWORD = re.compile(f"(?i:{PASSWORD})")
_ENDS_IN_NAME = re.compile(rf"{NAME}(?:[ _]?(?i:hash|value))?\W*\Z")
_NO_VALUE = re.compile(r"(?i:null|none|nan|true|false|n/a)|[-=:+* ]*")


def as_ascii(text: str) -> bytes:
    """Return an ASCII copy with one byte for each character, so that a position in it is the same in `text`."""
    if not text.isascii():
        text = _FOLDED.sub(lambda found: _FULL_WIDTH_SIGNS.get(found[0]) or _STAND_IN * len(found[0]), text)
    return text.encode("ascii", "replace")


def mentions_password(label: str) -> bool:
    return len(label) <= LONGEST_LABEL and _PASSWORD.search(as_ascii(label).decode()) is not None


def names_secret(label: str) -> bool:
    """Whether a short label, such as a column's heading, ends in a secret's name."""
    return len(label) <= LONGEST_LABEL and _ENDS_IN_NAME.search(as_ascii(label).decode()) is not None


def is_secret_under(label: str, value: str) -> bool:
    """Whether a value is a secret, given a label that names one.

    Any value may be a password. Under a label such as `token`, a short value or an ordinary word is more likely data.
    """
    if _NO_VALUE.fullmatch(value):
        return False
    return mentions_password(label) or (len(value) >= SHORTEST_TOKEN and not is_plain(value))
