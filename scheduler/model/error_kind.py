"""Kinds of error. Messages that differ only in ids or numbers are of one kind.

A kind is a message with `*` for each such value: `KeyError: 'u42'` is of the kind `KeyError: '*'`.
It is not stored, so it is right whichever version of a worker wrote the message. To select a kind,
MongoDB gets a pattern that matches exactly its messages. So the expressions here must mean the same
in Python and in MongoDB's PCRE.
"""

import re
import sys
from itertools import islice

MAX_WORDS = 100
"""Later words do not count. A long message was cut in the middle, at a place that varies."""

_CUT = " …"
_STARTS, _ENDS, _END = r"(?<![\w*])", r"(?![\w*])", r"(?![\s\S])"
_HEX = "[0-9a-fA-F]"
# The name of an exception's class, such as `Http404` or `S3Error`, is not an id. It begins a
# message, and follows "which failed" in that of a job whose parent failed.
_CLASS = rf"(?:^|(?<=, which failed: ))_*[A-Z]\w*+(?:: |{_END})|[A-Z]\w*(?:Error|Exception){_ENDS}"
_VALUES = (
    r"\w[\w.+-]*+@[\w-]++(?:\.[\w-]++)++",  # An email address.
    rf"{_HEX}++(?:[-:]{{1,2}}{_HEX}++{_ENDS}){{3,}}+",  # A UUID, or a MAC or IPv6 address.
    r"[A-Za-z_]*+[0-9*][\w*]*+",  # A word with a digit. With `*`, a kind is its own kind.
    r"[a-z]++_[a-z]*+[A-Z]\w*+",  # A random id that has no digit, such as `cus_XfAb`.
    rf"{_HEX}{{8,}}+",
)
_DATE_WORD = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec),? ++"
_ONE = rf"-*+(?:{_DATE_WORD}-*+)*+(?!{_CLASS})(?:{'|'.join(_VALUES)}){_ENDS}"
# Values in a row count as one, such as the parts of a timestamp or the items of a list.
_VALUE = rf"(?>{_STARTS}{_ONE}(?:(?:[-+:./, ]++|', '){_ONE})*+)"

_FIND_VALUE = re.compile(_VALUE, re.ASCII)
_WORD = re.compile(r"([\w*]+)", re.ASCII)


def kind_of(message: str) -> str:
    kind = _FIND_VALUE.sub("*", message)
    end = _end_of_words(kind)
    return kind if end == len(kind) else kind[:end] + _CUT


def pattern_of(kind: str) -> str:
    """A PCRE pattern that matches a message if, and only if, it is of this kind."""
    end = _end_of_words(kind)
    is_cut = end < len(kind)
    parts = re.split(r"(\s)", kind[:end], flags=re.ASCII)
    body = "".join(
        _guarded(part) if "*" in part or (is_cut and n == len(parts) - 1) else literal(part)
        for n, part in enumerate(parts)
    )
    rest = rf"{_ENDS}[\s\S]" if is_cut else _END
    return f"^{body}{rest}(?(DEFINE)(?<value>{_VALUE}))"


def bounds_of(kind: str) -> tuple[str, str]:
    """Two texts between which the messages of this kind sort. They narrow a scan of an index."""
    start = kind[: _end_of_words(kind)].partition("*")[0]
    return start, start + chr(sys.maxunicode)


def literal(text: str) -> str:
    """A pattern that matches this text."""
    return re.escape(text).replace("\0", r"\x00")


def _guarded(text: str) -> str:
    """The pattern for text whose words could be the start of a value in another message.

    For example, `ann.*` is the kind of `ann.42`, but not that of `ann.42@example.com`.
    """
    return "".join(
        "(?&value)" if part == "*" else f"(?!(?&value)){part}" if n % 2 else literal(part)
        for n, part in enumerate(_WORD.split(text))
    )


def _end_of_words(kind: str) -> int:
    last = next(islice(_WORD.finditer(kind), MAX_WORDS - 1, None), None)
    return last.end() if last else len(kind)
