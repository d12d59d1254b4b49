"""Find credentials in text, in linear time: by their own shape, by their name, or by their place.

Each rule is an RE2 pattern that finds a candidate, and a function that decides what of it is secret. One pass of
all the rules' cues together shows which rules a text needs, and nearly always that is none.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import re2

from mastwatch.privacy import known_keys
from mastwatch.privacy.names import NAME, NON_ASCII_PASSWORD, PASSWORD, SHORTEST_SECRET, SHORTEST_TOKEN, as_ascii
from mastwatch.privacy.structures import secrets_in_structures
from mastwatch.privacy.tables import secrets_in_table
from mastwatch.privacy.user_patterns import user_pattern
from mastwatch.privacy.values import Span, is_chosen, is_plain, is_random, values_at

_MAX_MEMORY = 32 << 20
_NOTHING = r"[^\x00-\xff]"
_ANY_PASSWORD = f"(?i:{PASSWORD})"
_COMMON_KEYWORD = re.compile(r"[a-z][a-z.]")


class _Rule(NamedTuple):
    pattern: str
    secrets: Callable[[str, Any], list[Span]]
    """Takes the text and the pattern's match in it. The search goes on after the last span, even an empty one."""
    keywords: str = ""
    """A pattern that the text must match too. Many rules' wildcards together would cost RE2 far more states."""

    @property
    def cue(self) -> str:
        """What a text must hold for the rule to be tried, unless the text mentions a password.

        The words for a password are many and rare. Searching for them once, and not within every cue, keeps RE2's
        automaton small enough to stay in its cache.
        """
        return (self.keywords or self.pattern).replace(PASSWORD, _NOTHING)


_QUOTE = r"""\\*["'`]"""
_GAP = r"(?:\s|\\+[nrt])*"
_SIGN = rf"(?:{_QUOTE})?\]?(?:[ \t]|\\+t)*(?:=>|:=|=|:|\\+uff1[aAdD])"
_NEXT_KEY = rf"(?:{_QUOTE})?,?{_GAP}(?:{_QUOTE})?"
_SEPARATORS = (
    r"(?:: *| +)[A-Za-z][\w\[\]|.]*(?: \| \w+)* += *",  # password: str = ...
    rf"{_SIGN} *[|>][+-]?(?:\r?\n|\\+n){_GAP}",  # a block in YAML
    rf"{_SIGN}(?:[ \t]|\\+t)*",
    rf"{_NEXT_KEY}(?:(?i:name|type){_SIGN} *(?:{_QUOTE})?\w+{_NEXT_KEY})?(?i:\w*value){_SIGN} *",  # name, then value
    rf"{_QUOTE},{_GAP}{_QUOTE}text{_SIGN} *",  # what a browser is to type into a field
    rf"</\w+>{_GAP}<(?:value|string)>",
)
_FILLER = r"(?:\\[nrt]|&\w+;|%[0-9A-F]{2}|(?:\\u001b|\x1b)\[[0-9;]*m|\W)"
"""Punctuation and space, as they are or escaped for JSON, HTML or a URL, and a terminal's colours."""


def _named_value(text: str, match: Any, start: int | None = None) -> list[Span]:
    """What follows a secret's name. The groups are those of `NAME`. By default it starts where the match ends."""
    is_password, is_secret, is_header, is_cookie = (match.start(group) >= 0 for group in range(1, 5))
    at = match.end() if start is None else start
    # A comparison, a path in C++, or the shell's working directory.
    if text.startswith(("=", ":"), at) or text[match.start() : at + 1].upper() == "PWD=/":
        return []
    shortest = 1 if is_password else SHORTEST_SECRET if is_secret else SHORTEST_TOKEN
    whole_line = is_header or is_cookie
    spans = values_at(text, at, whole_line=whole_line)
    return [(a, b) if b - a >= shortest and not (whole_line and is_plain(text[a:b])) else (b, b) for a, b in spans]


def _paired_value(text: str, match: Any) -> list[Span]:
    """`("password", "email")` may as well be a list of names."""
    return [(a, b) for a, b in values_at(text, match.start(5)) if b - a >= SHORTEST_SECRET and not is_plain(text[a:b])]


def _flag_value(text: str, match: Any, start: int | None = None) -> list[Span]:
    """What follows a flag such as `--password`, unless that is the next flag."""
    return [span for span in _named_value(text, match, start) if not text.startswith("-", span[0])]


def _listed_flag_value(text: str, match: Any) -> list[Span]:
    return _flag_value(text, match, match.start(5))


def _typed_value(text: str, match: Any) -> list[Span]:
    return values_at(text, match.end())


def _structured_values(text: str, _: Any) -> list[Span]:
    """This reads all of the text, so the empty span at its end keeps it from being run again."""
    return [*secrets_in_structures(text), (len(text), len(text))]


def _last_group(test: Callable[[str], object] = bool) -> Callable[[str, Any], list[Span]]:
    def secrets(text: str, match: Any) -> list[Span]:
        start, end = match.span(match.lastindex)
        return [(start, end)] if test(text[start:end]) else []

    return secrets


_ID_NAME = re.compile(r"(?:[\W_][Ii][Dd]|Id|ID)\W*\Z")


def _random_word(text: str, match: Any) -> list[Span]:
    """In `bad token, request id: 7f3a...` it is an id, which must stay one for the detectors to pass it over."""
    start, end = match.span(match.lastindex)
    is_id = _ID_NAME.search(text, max(match.start(), start - 20), start)
    return [(start, end)] if is_random(text[start:end]) and not is_id else []


_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{16,}+|(-----END)")
_MAX_GAP = 200
"""Between a key's lines there may be line numbers, a file's name or quotes."""


def _private_key(text: str, match: Any) -> list[Span]:
    """A key that was cut short has no last line, so it goes on for as long as lines in its alphabet follow."""
    start = end = match.end()
    while line := _KEY_LINE.search(text, end, end + _MAX_GAP):
        if line[1]:
            return [(start, line.start())] if end > start else []
        end = line.end()
    return [(start, end)]


_STARTS_WORD = r"(?:^|[^\w-]|\\[nrt])"
_WORD = r"""[^\s"'\\]"""
# As web frameworks spell it. An agent's `session_id` or `sessionId` is an ordinary id.
_SESSION_COOKIE = r"sessionid|SESSIONID|SESSID|NET_SessionId|connect\.sid"
_LONG_WORD = r"(\w[\w+/=~-]{15,})"
_TYPED = r"[A-Za-z0-9!@#$%^*+~?-]"
_THEN = rf"(?: |{_QUOTE}, ?{_QUOTE})"
"""What separates a command's arguments, on one line or in a list."""
_FLAGS = rf"{_THEN}(?:[^\n|;&]*{_THEN})?"
_READS_PASSWORD = r"(?:--password-stdin|sudo (?:-\w+ )*-\w*S|chpasswd|passwd --stdin)"
"""The commands that take a password on their standard input."""
_DELIMITER = r"(?:[,;\t]| ?\||\\+t|  )"
"""What separates two cells of a table."""
_LINE_END = r"(?:\r?\n|\\+[rn])"
_HEADING = rf"{NAME}(?:[ _]?(?i:hash|value))?(?:{_QUOTE})?"
_ENDS_STRING = rf"{NAME}{_QUOTE}{_GAP}[,}}\])]"
_RULES = (
    _Rule(rf"{NAME}(?:{'|'.join(_SEPARATORS)})", _named_value),
    # A flag and its value, on a command line or as two items of a list in YAML or JSON.
    _Rule(rf"--[\w-]*{NAME}(?: +|(?:{_QUOTE})?(?:\r?\n|\\+n) *- )", _flag_value),
    _Rule(rf"(?:--[\w-]*|{_QUOTE}-){NAME}{_QUOTE},{_GAP}({_QUOTE})", _listed_flag_value, _ENDS_STRING),
    # A short string that names a secret may be the label of a field, or the heading of a column.
    _Rule(
        rf"{_ENDS_STRING}|{_ANY_PASSWORD}[^\s\"']*(?: [^\s\"']+){{0,4}}(?:'\])?{_QUOTE}{_GAP}[,}}\])]",
        _structured_values,
        _ENDS_STRING,
    ),
    _Rule(
        rf"{_HEADING}{_DELIMITER}|{_DELIMITER}(?:{_QUOTE})?[\w ]*{_HEADING} ?{_LINE_END}",
        lambda text, match: secrets_in_table(text, match.start()),
        rf"{_HEADING}(?:{_DELIMITER}| ?{_LINE_END})",
    ),
    # What a browser is told to type into a password field, and what it then shows of that field.
    *(
        _Rule(pattern, _typed_value, _ANY_PASSWORD)
        for pattern in (
            rf"{_ANY_PASSWORD}[^\n()]*\)\.(?:fill|type|send_?[kK]eys|press_?[sS]equentially)\(",
            rf"textbox {_QUOTE}[\w ]*{_ANY_PASSWORD}[\w ]*{_QUOTE}(?: \[[\w=]+\])*: ",
            rf"<input [^<>]*{_ANY_PASSWORD}[^<>]* value=",
        )
    ),
    _Rule(rf"{NAME}{_QUOTE},{_GAP}(b?{_QUOTE})", _paired_value),
    _Rule(rf"<[\w:.-]*{NAME}(?: [^<>]*)?>(?:<!\[CDATA\[)?([^<]+?)(?:\]\]>)?</", _last_group()),
    # Whatever the rest of the name and the separator are, a random word that follows is the secret.
    _Rule(rf"{NAME}[\w-]*{_FILLER}+(?:\w{{1,15}}\W+)?{_LONG_WORD}", _random_word),
    # After a password's name, so is a word such as people choose.
    _Rule(
        rf"(?:(?i:{PASSWORD})(?:[_0-9A-Z]\w*)?{_FILLER}|(?i:identified by|\b(?:pass|pw){_SIGN})){_FILLER}*"
        rf"(?:is\W+|\w+\(?{_QUOTE})?((?:[A-Za-z]{_TYPED}*)?[0-9]{_TYPED}*)",
        _last_group(is_chosen),
    ),
    # These names are too common to go by alone.
    _Rule(
        rf"(?:[A-Z]_(?:KEY|PAT)|[?&]key|{_SESSION_COOKIE}|(?i:auth|jwt|\bpass|\bpw)){_SIGN}{_FILLER}*{_LONG_WORD}",
        _random_word,
    ),
    _Rule(r"(?i:bearer) +([\w.~+/=-]{16,})", _last_group(lambda word: not is_plain(word))),
    _Rule(r"(?i:private key(?: block)?)-----", _private_key),
    _Rule(
        r"""://[^\s/:@"'\[]*:(?:([^\s/"']{1,256})|([^\s"'@]{1,256}))@""",
        _last_group(lambda password: not re.match(r"\d+[/?]", password)),
    ),
    _Rule(r"://([\w-]{16,})@", _last_group(is_random)),
    _Rule(r"""\w:([^\s"':]+)@(?:tcp|unix)\(|jdbc:oracle:\w+:\w+/([^\s"'@]+)@""", _last_group()),
    _Rule(r"(?:[?&]sig|(?i:signature))=([\w%+/=-]{20,})", _last_group()),
    _Rule(
        r"(?:hooks\.slack\.com/services/|discord\.com/api/webhooks/|api\.telegram\.org/bot)([\w/:-]{20,})",
        _last_group(),
    ),
    _Rule(
        rf"""[\s"'](?:-u|--(?:proxy-)?user)(?:=|{_THEN})?(?:{_QUOTE})?[\w.@-]*:({_WORD}+)""",
        _last_group(lambda password: not password.isdigit() and not password.startswith(("//", "$"))),
    ),
    _Rule(rf"\b(?:mysql|mariadb)\w*{_FLAGS}-p(?:{_QUOTE})?({_WORD}+)", _last_group()),
    _Rule(
        rf"\b(?:(?:sshpass|login|mongosh){_FLAGS}-p|redis-cli{_FLAGS}-a|sqlcmd{_FLAGS}-P)"
        rf"{_THEN}?(?:{_QUOTE})?({_WORD}+)",
        _last_group(),
    ),
    _Rule(
        rf"""\b(?:echo|printf) (?:-[ne] )?(?:{_QUOTE})?([^\s"'\\$]+)(?:\\+n)?(?:{_QUOTE})?"""
        rf" ?\|[^\n|;&]*{_READS_PASSWORD}",
        _last_group(),
        _READS_PASSWORD,
    ),
    _Rule(rf"{_READS_PASSWORD}[^\n|;&]*<<< ?", _typed_value, _READS_PASSWORD),
    _Rule(rf"(?:\bauth ?= ?|Auth)\({_QUOTE}[\w.@-]*{_QUOTE}, ?{_QUOTE}({_WORD}+)", _last_group()),
    # Gitleaks lacks the keys of several model providers, and knows the others only at one exact length.
    _Rule(
        rf"{_STARTS_WORD}((?:sk|xai|tvly|xox[abeprs]|glpat)-[\w-]{{20,}}|AIza[\w-]{{35,}})",
        _last_group(lambda key: not is_plain(key)),
    ),
    _Rule(
        r"(?:gh[pousr]|github_pat|[sr]k_live|[sr]k_test|whsec|hf|npm|gsk|r8|lsv2_[ps][tk])_([A-Za-z0-9]{16}\w*)",
        _last_group(is_random),
    ),
    # The tokens that mastwatch itself issues.
    _Rule(r"(mwt_[0-9a-f]{48})", _last_group()),
    _Rule(rf"{_STARTS_WORD}(eyJ[\w-]{{8,}}\.[\w-]{{8,}}\.[\w-]*)", _last_group()),
)


def _known(key: known_keys.KnownKey) -> _Rule:
    def secrets(text: str, match: Any) -> list[Span]:
        # The first group is the key, unless it is only a small part of what matched.
        start, end = match.span()
        if match.re.groups and 2 * (match.end(1) - match.start(1)) > end - start:
            start, end = match.span(1)
        elif text.startswith("\\", start):
            start += 2
        return [(start, end)] if key.is_key(text[start:end]) else []

    # A keyword such as `sk` is in most texts, and is part of the key's shape anyway.
    if any(map(_COMMON_KEYWORD.fullmatch, key.keywords)):
        return _Rule(key.regex, secrets)
    return _Rule(key.regex, secrets, "|".join(f"(?i:{re.escape(keyword)})" for keyword in key.keywords))


def _options(*, capture: bool = True) -> Any:
    options = re2.Options()
    options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, _MAX_MEMORY
    options.never_capture, options.log_errors = not capture, False
    return options


@functools.cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


class Finder:
    def __init__(self) -> None:
        self._rules = [*_RULES, *map(_known, known_keys.load())]
        self._together = re2.Set.SearchSet(_options(capture=False))
        for rule in self._rules:
            self._together.Add(rule.cue.encode())
        self._password_cue = self._together.Add(_ANY_PASSWORD.encode())
        self._together.Compile()
        self._about_passwords = {number for number, rule in enumerate(self._rules) if PASSWORD in rule.pattern}

    @functools.cached_property
    def any_candidate(self) -> Any:
        """One RE2 pattern that matches, in UTF-8 bytes, wherever any rule's cue does."""
        # In order, so that RE2 merges those that begin alike.
        cues = sorted(f"(?:{cue})" for cue in (_ANY_PASSWORD, NON_ASCII_PASSWORD, *(rule.cue for rule in self._rules)))
        return re2.compile("|".join(cues).encode(), _options(capture=False))

    def find(self, text: str) -> list[Span]:
        """Return the start and end of each credential. They come in no order and may overlap."""
        data = as_ascii(text)
        spans: list[Span] = []
        cued = set(self._together.Match(data) or ())
        if self._password_cue in cued:
            cued = (cued - {self._password_cue}) | self._about_passwords
        for number in cued:
            rule, at = self._rules[number], 0
            while match := _compiled(rule.pattern).search(data, at):
                found = rule.secrets(text, match)
                spans += [(start, end) for start, end in found if start < end]
                # A match may end in the character that the next one must follow.
                at = max(match.start() + 1, match.end() - 1, *(end for _, end in found))
        return spans


shared_finder = functools.cache(Finder)

if hasattr(os, "register_at_fork"):
    # Another thread may have held one of RE2's own locks at the fork, so the child compiles afresh.
    for forget in (shared_finder.cache_clear, _compiled.cache_clear, user_pattern.cache_clear, re2.purge):
        os.register_at_fork(after_in_child=forget)
