"""Limits that an operator sets in place of those in the code."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from scheduler.errors import InvalidArguments
from scheduler.model.checks import check_count
from scheduler.model.limits import Limit, Limits, Rate, format_rate, parse_rate, read_limits
from scheduler.model.registry import Spec


@dataclass(frozen=True)
class Override:
    """The limits that are in force in place of the code's. None leaves the code's as it is."""

    concurrency: int | None = None
    """How many jobs of the name one worker runs at once."""
    global_limit: int | None = None
    """How many run at once across all workers."""
    rate_limit: str | None = None
    """How many start in a period across all workers, such as "100/minute"."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as values that `json.dumps` accepts."""
        return asdict(self)

    def __str__(self) -> str:
        return ", ".join(f"{field} {value}" for field, value in asdict(self).items() if value)


@dataclass(frozen=True)
class NameLimits:
    """The limits that the code declares for a name, from `app.limits`."""

    concurrency: int
    """How many jobs of the name one worker runs at once."""
    global_limit: int | None = None
    """How many run at once across all workers."""
    rate_limit: str | None = None
    """How many start in a period across all workers, such as "100/minute"."""
    global_limit_per: str | None = None
    """The argument whose values each have their own `global_limit`."""
    rate_limit_per: str | None = None
    """The argument whose values each have their own `rate_limit`."""
    batch_lock: bool = False
    """Whether the name has `batch_lock`, and so can have neither of those two limits."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as values that `json.dumps` accepts."""
        return asdict(self)


def declared_by(spec: Spec) -> NameLimits:
    at_once, rate = (spec.limits.at_once, spec.limits.rate) if spec.limits else (None, None)
    return NameLimits(
        concurrency=spec.concurrency,
        global_limit=at_once.n if at_once else None,
        rate_limit=format_rate(rate) if rate else None,
        global_limit_per=at_once.per if at_once else None,
        rate_limit_per=rate.per if rate else None,
        batch_lock=spec.batch_lock,
    )


def read_override(
    declared: NameLimits, concurrency: object, global_limit: object, rate_limit: object
) -> Override:
    """Check the arguments of `app.override` as those of a definition are checked."""
    rate = parse_rate(rate_limit) if isinstance(rate_limit, str) else rate_limit
    limits = read_limits(global_limit, rate, declared.batch_lock) or Limits(None, None, None)
    _check_same_per("global_limit", limits.at_once, declared.global_limit_per)
    _check_same_per("rate_limit", limits.rate, declared.rate_limit_per)
    override = Override(
        None if concurrency is None else check_count(concurrency, "concurrency"),
        limits.at_once.n if limits.at_once else None,
        format_rate(limits.rate) if limits.rate else None,
    )
    if override == Override():
        raise InvalidArguments(
            "Give at least one of concurrency, global_limit and rate_limit. "
            "To go back to the code's limits, clear the override."
        )
    return override


def limits_in_force(declared: NameLimits, override: Override) -> Limits | None:
    count = override.global_limit or declared.global_limit
    rate = override.rate_limit or declared.rate_limit
    limits = read_limits(
        Limit(count, declared.global_limit_per) if count else None,
        parse_rate(rate, declared.rate_limit_per) if rate else None,
    )
    return limits and replace(limits, added=bool(count and not declared.global_limit))


def overridden(spec: Spec, override: Override) -> Spec:
    """The definition with the override's limits.

    If the code has gained `batch_lock` since the override was checked, the limits still hold.
    """
    concurrency, lock_limit = override.concurrency or spec.concurrency, spec.lock_limit
    if (override.concurrency or 0) > min(spec.concurrency, lock_limit):
        lock_limit = max(lock_limit, 2 * concurrency)  # Otherwise it would cap the concurrency.
    limits = limits_in_force(declared_by(spec), override)
    return replace(spec, concurrency=concurrency, lock_limit=lock_limit, limits=limits)


def _check_same_per(option: str, given: Limit | Rate | None, per: str | None) -> None:
    if given and given.per not in (None, per):
        scope = f"is per {per}" if per else "has no per"
        raise InvalidArguments(
            f"An override cannot change per. In the code, {option} {scope}. Leave per out."
        )
