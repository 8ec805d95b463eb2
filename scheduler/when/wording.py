"""Writes lists, days and times of day in English, for the descriptions of schedules."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby, pairwise

from scheduler.when.durations import write_elapsed
from scheduler.when.patterns import HOUR, LAST
from scheduler.when.phrases import DAY_NAMES, MONTHS
from scheduler.when.zones import SECOND

_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_MONTH_NAMES = {MONTHS[name]: name.title() for name in sorted(MONTHS, key=len)}
_SHORTEST_MONTH = 28
# More times than these are written as a step, or field by field.
_FEW_TIMES, _MANY_TIMES = 3, 8


def listed(words: Iterable[str], joint: str = "and") -> str:
    *others, last = words
    return f"{', '.join(others)} {joint} {last}" if others else last


def counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def every(length: str) -> str:
    """Write "every hour" for "1 hour", and "every 2 hours"."""
    number, _, unit = length.partition(" ")
    return f"every {unit if number == '1' and unit.isalpha() else length}"


def ranges(numbers: Iterable[int], name: Callable[[int], str] = str) -> list[str]:
    """Name each number, but write three or more in a row as "1 to 3"."""
    words = []
    for _, group in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        names = [name(number) for _, number in group]
        words += [f"{names[0]} to {names[-1]}"] if len(names) > 2 else names
    return words


def numbered(unit: str, numbers: Collection[int]) -> str:
    return f"{unit}{'s' * (len(numbers) > 1)} {listed(ranges(numbers))}"


def ordinal(number: int) -> str:
    ending = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{'th' if 11 <= number % 100 <= 13 else ending}"


def position(number: int) -> str:
    """Write "first", "10th", "last" or "second to last"."""
    if number < 0:
        return "last" if number == LAST else f"{position(-number)} to last"
    return _ORDINALS[number - 1] if number <= len(_ORDINALS) else ordinal(number)


def positions(numbers: Iterable[int]) -> str:
    return f"the {listed(map(position, sorted(numbers, key=lambda n: (n < 0, n))))}"


def day_name(weekday: int) -> str:
    return DAY_NAMES[weekday % 7].title()


def weekday_names(weekdays: Iterable[int]) -> list[str]:
    return ranges(_unwrapped({day % 7 or 7 for day in weekdays}, 7), day_name)


def nth_weekdays(nth: Collection[tuple[int, int]], period: str) -> list[str]:
    """Write pairs of a weekday and its position: "the first and third Monday of the month"."""
    return [
        f"{positions(n for day, n in nth if day == weekday)} {day_name(weekday)} of {period}"
        for weekday in sorted({day for day, _ in nth}, key=lambda day: day or 7)
    ]


def month_names(months: Collection[int]) -> str:
    return listed(ranges(_unwrapped(months, 12), lambda n: _MONTH_NAMES[(n - 1) % 12 + 1]))


def monthdays(numbers: Collection[int], clamp: bool = False, month: str = "the month") -> str:
    """Write "the 1st, 15th and last day of the month"."""
    words = ranges((n for n in numbers if n > 0), ordinal)
    words += [f"{position(n)} day" for n in sorted(numbers) if n < 0]
    may_be_short = clamp and max(numbers) > _SHORTEST_MONTH
    return f"the {listed(words)} of {month}" + " or the last day of a shorter month" * may_be_short


def clock(second: int) -> str:
    """Write seconds from midnight as "09:00", or as "09:00:30"."""
    text = f"{second // HOUR:02}:{second // 60 % 60:02}:{second % 60:02}"
    return text.removesuffix(":00")


def times_of_day(times: Sequence[int], real_time: bool = False) -> str:
    """Write ascending seconds from midnight. Only `real_time` leaves out a range of a whole day."""
    step = _even_step(times)
    all_day = real_time and repeats_hourly(times)
    if all_day and step and times[0] == 0:
        return f"{every(write_elapsed(step * SECOND))} on the clock"
    if not all_day and len(times) > _FEW_TIMES and step:
        return f"{every(write_elapsed(step * SECOND))} from {clock(times[0])} to {clock(times[-1])}"
    hours, minutes, seconds = (sorted({at // n % 60 for at in times}) for n in (HOUR, 60, 1))
    if len(times) <= _MANY_TIMES or len(hours) * len(minutes) * len(seconds) != len(times):
        return f"at {listed(map(clock, times))}"
    fields = [numbered("second", seconds)] if seconds != [0] else []
    fields.append("every minute" if len(minutes) == 60 else numbered("minute", minutes))
    fields.append("every hour" if all_day else numbered("hour", hours))
    return f"at {' of '.join(fields)}".replace("at every", "every")


def repeats_hourly(times: Sequence[int]) -> bool:
    return len({at % HOUR for at in times}) * 24 == len(times)


def _unwrapped(numbers: Collection[int], size: int) -> list[int]:
    """Count on past the end of a week or a year, so that Friday to Monday is one range."""
    gap = next((n for n in range(1, size + 1) if n not in numbers), 0)
    return [n + size if n < gap and size in numbers else n for n in numbers]


def _even_step(times: Sequence[int]) -> int | None:
    steps = {later - earlier for earlier, later in pairwise(times)}
    return steps.pop() if len(steps) == 1 else None
