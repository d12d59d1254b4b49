"""All of the word lists and phrase patterns that the detectors use.

They are used for warnings that are about wording, such as a greeting or a claim of success, for naming patterns, and
for reading a stated waiting time. The loop model does not use them, and no alert depends on one matching.
"""

from __future__ import annotations

import re
from functools import lru_cache

# Fingerprints store these values.
OUTAGE = 1 << 1
RATE_LIMIT = 1 << 2
NOTHING = 1 << 3
HEDGE = 1 << 5
COURTESY = 1 << 6
GREETING = 1 << 7
COMPACTION = 1 << 9
REFUSAL = 1 << 13
FAILURE = 1 << 15
CLAIM = 1 << 17

# Only the start of a text is searched, because further on these words are usually part of the data.
_HEAD_CHARS = 400


def _any_of(spaced: str, unspaced: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{spaced})|{unspaced}")


_PATTERNS = {
    OUTAGE: _any_of(r"5(?:0[0234]|29)\b|unavailable|overloaded|time(?:d )?out|connection|bad gateway", "超时|繁忙"),
    RATE_LIMIT: _any_of(r"429\b|rate.?limit|too many requests|throttl|quota|resource.exhausted", "限流|频繁"),
    REFUSAL: _any_of(r"content.?(?:filter|policy)|usage policy|safety|refus(?:al|ed to)", "违规"),
    NOTHING: _any_of(r"no (?:results?|match|such)|not (?:found|exist)|404\b", "未找到|不存在"),
    CLAIM: _any_of(
        r"success|succeeded|(?:is|has been|was|are|have|all) (?:now )?(?:done|set|complete|fixed|saved|sent|created|"
        r"updated|deployed|booked|confirmed|issued|refunded|cancell?ed)|erfolgreich|éxito|succès",
        "成功|已完成",
    ),
    HEDGE: _any_of(
        r"(?:not|no|but|if|once|will|let|need|should|now i|next)\b|cannot|unable|fail|error|sorry|apolog|however|"
        r"unfortunately|instead|expected|nicht|pas\b",
        "n't|'ll|不|未|没|无|失败|抱歉",
    ),
    COURTESY: _any_of(r"thank|welcome|pleasure|(?:good)?bye|take care|danke|merci|gracias|obrigad", "谢|再见|客气"),
    COMPACTION: _any_of(r"compact|summari[sz]ed|truncated|trimmed|condensed|pruned", "压缩|截断"),
    GREETING: re.compile(
        r"\A\W*(?:(?:hello|hi|hey|welcome|good (?:morning|afternoon|evening|day)|thanks? (?:you )?for (?:calling|"
        r"contacting)|hallo|guten|bonjour|hola|olá)\b|你好|您好|欢迎|こんにちは)"
    ),
    # Many tools return their error as an ordinary result.
    FAILURE: re.compile(
        r"""\A\W{0,3}(?:\w{0,30}(?:error|exception)\b(?!["']?\s?:\s?(?:null|none|false|0|""))|traceback|fatal"""
        r"""|failed\b(?!")|http(?:/[\d.]{1,3})? [45]\d\d\b|invalid|错误|失败)"""
        r"""|"(?:(?:status|state)": ?"(?:failed|error)|(?:ok|success)": ?false|error": ?(?:"\w|\{"))"""
    ),
}
_WRITES = re.compile(
    r"(?:\w+?[_.-])??(?:(create|send|post|insert|add|pay|charge|refund|transfer|book|reserve|submit|publish|issue|"
    r"notify|(?:file|open)_(?:ticket|case|claim)|place_order|buy|invite|创建|发送|支付|退款|提交)|"
    r"write|edit|update|delete|save|apply)(?![a-z])"
)
_READS = re.compile(r"(?:get|read|list|find|search|check|show|view|fetch|look)")
_PERSON = re.compile(r"human|user|person|customer|operator|(?<![a-z])(?:end|finish)(?![a-z])", re.IGNORECASE)
_CLAUSE_END = re.compile(r"[.!?。！？\n,:，：]")
_FILLER = re.compile(
    r"\b(?:[a-z]{1,3}|what|which|when|where|who|your|that|this|with|have|could|would|should|please|tell|give|provide|"
    r"again|from|does|there|about|like|just|also)\b|[请问您你的是多少吗呢什么下一]"
)
_DURATION = re.compile(r"(\d{1,5}(?:\.\d+)?)[ -]?(?:(h\b|hours?|hrs?|小时|時間)|min|分钟)")
_LIST_NUMBER = re.compile(r"\n\d{1,4}[.)] ")


def says(text: str, hint: int) -> bool:
    return _PATTERNS[hint].search(text[:_HEAD_CHARS].lower()) is not None


def all_in(text: str) -> int:
    head = text[:_HEAD_CHARS].lower()
    return sum(hint for hint, pattern in _PATTERNS.items() if pattern.search(head))


@lru_cache(maxsize=2048)
def effect_of(tool: str) -> str | None:
    """Guess a tool's effect from its name: `adds` if a second call doubles the effect, `changes` for other writes."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", tool).lower()
    match = None if _READS.match(name) else _WRITES.match(re.sub(r"(?<=[一-龥]{2})", "_", name))
    return match and ("adds" if match[1] else "changes")


def names_a_person(receiver: str) -> bool:
    return _PERSON.search(receiver) is not None


def question(text: str) -> str:
    """Return the last question in a message, without its filler."""
    end = max(text.rfind("?"), text.rfind("？"))
    if end <= 0:
        return ""
    clauses = _CLAUSE_END.split(text[max(end - _HEAD_CHARS // 2, 0) : end].lower())[-2:]
    asked = (_FILLER.sub(" ", clause) for clause in reversed(clauses))
    return next((words for words in asked if any(map(str.isalnum, words))), "")


def stated_seconds(text: str) -> float:
    """Return the longest time that a text states in hours or minutes, or 0."""
    stated = _DURATION.findall(text[:_HEAD_CHARS].lower())
    return max((float(number) * (3600 if hours else 60) for number, hours in stated), default=0.0)


def stutter(text: str) -> int:
    """Count back-to-back copies of one passage, if they make up much of the text.

    The rows of a table differ somewhere, so they have no exact period.
    """
    if len(text) < 300:
        return 0
    text = _LIST_NUMBER.sub("\n", text)
    for start in (len(text) // 2, len(text) * 3 // 4, len(text) - 100):
        probe = text[start : start + 40]
        period = start - text.rfind(probe, 0, start + 39)
        if not 0 < period <= start:
            continue
        # Rules, borders and rows of zeros repeat normally, so they count only as a very long run of one symbol.
        wordy = sum(map(str.isalpha, probe)) >= 12
        if not wordy and (period > 1 or probe[0].isspace()):
            continue
        passage = text[start - period : start]
        copies = text.count(passage)
        if passage * 6 in text and copies * period >= max(240 if wordy else 1000, len(text) // 4):
            return copies
    return 0
