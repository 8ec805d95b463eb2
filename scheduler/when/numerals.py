"""Turn numbers that are written in English into digits: "forty-five", "one hundred and five"."""

import re

_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = (
    {word: value for value, word in enumerate(_BELOW_TWENTY.split())}
    | {word: tens * 10 for tens, word in enumerate(_TENS.split(), 2)}
    | {"a": 1, "and": 0}
)

_DIGIT = "|".join(_BELOW_TWENTY.split()[1:10])
_FROM_20 = rf"(?:{_TENS.replace(' ', '|')})(?:[- ](?:{_DIGIT}))?"
_TO_99 = rf"(?:{_FROM_20}|{_BELOW_TWENTY.replace(' ', '|')})\b"
_TO_999 = rf"(?:(?:a|{_DIGIT}) hundred(?: (?:and )?{_TO_99})?|{_TO_99})"
_NUMERAL = re.compile(
    rf"(?<![\w.])(?:(?:a|{_TO_999}) thousand(?: (?:and )?{_TO_999})?|{_TO_999})\b"
)


def with_digits(text: str) -> str:
    """Respell each number below a million. Words that make no one number stay apart."""
    return _NUMERAL.sub(_digits, text)


def _digits(numeral: re.Match[str]) -> str:
    thousands = rest = 0
    for word in re.split("[- ]", numeral[0]):
        if word == "thousand":
            thousands, rest = rest, 0
        elif word == "hundred":
            rest *= 100
        else:
            rest += _VALUES[word]
    return str(thousands * 1000 + rest)
