"""Find credentials in text, in linear time: by their format, by a name next to them, or by their context.

Each rule has an RE2 pattern that finds a candidate, and a function that decides which part of it is secret. Each also
has a prefilter. One pass with all the prefilters shows which rules to try on a text, and usually that is none.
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
from mastwatch.privacy.values import Span, could_be_password, is_plain, is_random, values_at

_MAX_MEMORY = 32 << 20
_NOTHING = r"[^\x00-\xff]"
_ANY_PASSWORD = f"(?i:{PASSWORD})"
_COMMON_KEYWORD = re.compile(r"[a-z][a-z.]")


class _Rule(NamedTuple):
    pattern: str
    secrets: Callable[[str, Any], list[Span]]
    """Takes the text and a match, and returns the secrets' spans.

    The search continues after the last span, so an empty span can be returned to skip text that has been read.
    """
    keywords: str = ""
    """A simpler pattern to use as the prefilter. Combining many rules' wildcards would cost RE2 far more states."""

    @property
    def prefilter(self) -> str:
        """The pattern that a text must match for this rule to be tried, unless the text mentions a password.

        The many words for password are left out, and are searched for once. Repeating them in every prefilter would
        make RE2's automaton too large for its cache.
        """
        return (self.keywords or self.pattern).replace(PASSWORD, _NOTHING)


_QUOTE = r"""\\*["'`]"""
_GAP = r"(?:\s|\\+[nrt])*"
_ASSIGN = rf"(?:{_QUOTE})?\]?(?:[ \t]|\\+t)*(?:=>|:=|=|:|\\+uff1[aAdD])"
_NEXT_KEY = rf"(?:{_QUOTE})?,?{_GAP}(?:{_QUOTE})?"
_SEPARATORS = (
    r"(?:: *| +)[A-Za-z][\w\[\]|.]*(?: \| \w+)* += *",  # password: str = ...
    rf"{_ASSIGN} *[|>][+-]?(?:\r?\n|\\+n){_GAP}",  # a block in YAML
    rf"{_ASSIGN}(?:[ \t]|\\+t)*",
    rf"{_NEXT_KEY}(?:(?i:name|type){_ASSIGN} *(?:{_QUOTE})?\w+{_NEXT_KEY})?(?i:\w*value){_ASSIGN} *",  # name, value
    rf"{_QUOTE},{_GAP}{_QUOTE}text{_ASSIGN} *",  # what a browser is to type into a field
    rf"</\w+>{_GAP}<(?:value|string)>",
)
_FILLER = r"(?:\\[nrt]|&\w+;|%[0-9A-F]{2}|(?:\\u001b|\x1b)\[[0-9;]*m|\W)"
"""Punctuation and space, as they are or escaped for JSON, HTML or a URL, and a terminal's colours."""


def _named_value(text: str, match: Any, start: int | None = None) -> list[Span]:
    """Return the value after a secret's name. It begins at `start`, or else where the match of `NAME` ends."""
    is_password, is_secret, is_header, is_cookie = (match.start(group) >= 0 for group in range(1, 5))
    at = match.end() if start is None else start
    # These are not assignments: a comparison (`==`), a C++ scope (`::`), and the shell's working directory.
    if text.startswith(("=", ":"), at) or text[match.start() : at + 1].upper() == "PWD=/":
        return []
    shortest = 1 if is_password else SHORTEST_SECRET if is_secret else SHORTEST_TOKEN
    whole_line = is_header or is_cookie
    spans = values_at(text, at, whole_line=whole_line)
    return [(a, b) if b - a >= shortest and not (whole_line and is_plain(text[a:b])) else (b, b) for a, b in spans]


def _paired_value(text: str, match: Any) -> list[Span]:
    """Return the second string of a pair, unless it is an ordinary word, as in the list `("password", "email")`."""
    return [(a, b) for a, b in values_at(text, match.start(5)) if b - a >= SHORTEST_SECRET and not is_plain(text[a:b])]


def _flag_value(text: str, match: Any, start: int | None = None) -> list[Span]:
    """Return the value after a flag such as `--password`, unless what follows is the next flag."""
    return [span for span in _named_value(text, match, start) if not text.startswith("-", span[0])]


def _listed_flag_value(text: str, match: Any) -> list[Span]:
    return _flag_value(text, match, match.start(5))


def _typed_value(text: str, match: Any) -> list[Span]:
    return values_at(text, match.end())


def _structured_values(text: str, _: Any) -> list[Span]:
    """Search the whole text's structures. The empty span at the end keeps the rule from running a second time."""
    return [*secrets_in_structures(text), (len(text), len(text))]


def _last_group(test: Callable[[str], object] = bool) -> Callable[[str, Any], list[Span]]:
    """Make a rule's function for which the secret is the match's last group, provided that it passes `test`."""

    def secrets(text: str, match: Any) -> list[Span]:
        start, end = match.span(match.lastindex)
        return [(start, end)] if test(text[start:end]) else []

    return secrets


_ID_NAME = re.compile(r"(?:[\W_][Ii][Dd]|Id|ID)\W*\Z")


def _random_word(text: str, match: Any) -> list[Span]:
    """Return a random-looking word, unless it is labelled as an id, as in `bad token, request id: 7f3a...`."""
    start, end = match.span(match.lastindex)
    is_id = _ID_NAME.search(text, max(match.start(), start - 20), start)
    return [(start, end)] if is_random(text[start:end]) and not is_id else []


_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{16,}+|(-----END)")
_MAX_GAP = 200
"""The most characters between two lines of a private key, such as line numbers, a file's name or quotes."""


def _private_key(text: str, match: Any) -> list[Span]:
    """Return the body of a PEM key. A truncated key has no END line, so it ends with its last line of base64."""
    start = end = match.end()
    while line := _KEY_LINE.search(text, end, end + _MAX_GAP):
        if line[1]:
            return [(start, line.start())] if end > start else []
        end = line.end()
    return [(start, end)]


_STARTS_WORD = r"(?:^|[^\w-]|\\[nrt])"
_WORD = r"""[^\s"'\\]"""
# The names that web frameworks give a session cookie. An agent's `session_id` or `sessionId` is an ordinary id.
_SESSION_COOKIE = r"sessionid|SESSIONID|SESSID|NET_SessionId|connect\.sid"
_LONG_WORD = r"(\w[\w+/=~-]{15,})"
_PASSWORD_CHAR = r"[A-Za-z0-9!@#$%^*+~?-]"
_NEXT_ARG = rf"(?: |{_QUOTE}, ?{_QUOTE})"
"""What separates a command's arguments, on one line or in a list."""
_FLAGS = rf"{_NEXT_ARG}(?:[^\n|;&]*{_NEXT_ARG})?"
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
    # After a name for a password, a word with letters and a digit is also a secret, such as `hunter2`.
    _Rule(
        rf"(?:(?i:{PASSWORD})(?:[_0-9A-Z]\w*)?{_FILLER}|(?i:identified by|\b(?:pass|pw){_ASSIGN})){_FILLER}*"
        rf"(?:is\W+|\w+\(?{_QUOTE})?((?:[A-Za-z]{_PASSWORD_CHAR}*)?[0-9]{_PASSWORD_CHAR}*)",
        _last_group(could_be_password),
    ),
    # These names are common in ordinary data, so their value is a secret only if it looks random.
    _Rule(
        rf"(?:[A-Z]_(?:KEY|PAT)|[?&]key|{_SESSION_COOKIE}|(?i:auth|jwt|\bpass|\bpw)){_ASSIGN}{_FILLER}*{_LONG_WORD}",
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
        rf"""[\s"'](?:-u|--(?:proxy-)?user)(?:=|{_NEXT_ARG})?(?:{_QUOTE})?[\w.@-]*:({_WORD}+)""",
        _last_group(lambda password: not password.isdigit() and not password.startswith(("//", "$"))),
    ),
    _Rule(rf"\b(?:mysql|mariadb)\w*{_FLAGS}-p(?:{_QUOTE})?({_WORD}+)", _last_group()),
    _Rule(
        rf"\b(?:(?:sshpass|login|mongosh){_FLAGS}-p|redis-cli{_FLAGS}-a|sqlcmd{_FLAGS}-P)"
        rf"{_NEXT_ARG}?(?:{_QUOTE})?({_WORD}+)",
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

    # A keyword such as `sk` occurs in most texts, so it would filter nothing out. The key's pattern is used instead.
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
        self._prefilters = re2.Set.SearchSet(_options(capture=False))
        for rule in self._rules:
            self._prefilters.Add(rule.prefilter.encode())
        self._password_prefilter = self._prefilters.Add(_ANY_PASSWORD.encode())
        self._prefilters.Compile()
        self._password_rules = {number for number, rule in enumerate(self._rules) if PASSWORD in rule.pattern}

    @functools.cached_property
    def any_candidate(self) -> Any:
        """One RE2 pattern, for UTF-8 bytes, that matches wherever any rule's prefilter does."""
        # They are sorted so that RE2 can merge the alternatives that have a common prefix.
        prefilters = sorted(
            f"(?:{prefilter})"
            for prefilter in (_ANY_PASSWORD, NON_ASCII_PASSWORD, *(rule.prefilter for rule in self._rules))
        )
        return re2.compile("|".join(prefilters).encode(), _options(capture=False))

    def find(self, text: str) -> list[Span]:
        """Return the start and end of each credential. They come in no order and may overlap."""
        data = as_ascii(text)
        spans: list[Span] = []
        to_try = set(self._prefilters.Match(data) or ())
        if self._password_prefilter in to_try:
            to_try = (to_try - {self._password_prefilter}) | self._password_rules
        for number in to_try:
            rule, at = self._rules[number], 0
            while match := _compiled(rule.pattern).search(data, at):
                found = rule.secrets(text, match)
                spans += [(start, end) for start, end in found if start < end]
                # Step back one character, because the last character of this match may be the first of the next.
                at = max(match.start() + 1, match.end() - 1, *(end for _, end in found))
        return spans


shared_finder = functools.cache(Finder)

if hasattr(os, "register_at_fork"):
    # Another thread may have held one of RE2's own locks at the fork, so the child compiles afresh.
    for forget in (shared_finder.cache_clear, _compiled.cache_clear, user_pattern.cache_clear, re2.purge):
        os.register_at_fork(after_in_child=forget)
