"""What was passed is what arrives, for generated annotations and values."""

import dataclasses
import itertools
import random
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple, Union
from uuid import UUID

import bson
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from scheduler import InvalidArguments

SEEDS = range(10)
CASES_PER_SEED = 40
FIELDS = ("a", "b", "c")
_numbers = itertools.count()


class Generator:
    """Each method gives an annotation, and a function that makes values of it."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def any(self, depth):
        kinds = [self.single, self.enum]
        if depth:
            kinds += [self.model, self.model, self.dataclass, self.union, self.container]
        return self.random.choice(kinds)(depth - 1)

    def single(self, _):
        number = lambda: self.random.choice([0, 1, 7, -3, 2**40])  # noqa: E731
        text = lambda: self.random.choice(["", "1", "v0", "2027-01-01", "é"])  # noqa: E731
        return self.random.choice(
            [
                (int, number),
                (str, text),
                (bool, lambda: self.random.random() < 0.5),
                (float, lambda: self.random.choice([0.5, 1.0, float("inf"), float("nan")])),
                (bytes, lambda: text().encode()),
                (type(None), lambda: None),
                (Decimal, lambda: Decimal(number()) / 4),
                (UUID, lambda: UUID(int=self.random.getrandbits(128))),
                (date, lambda: date(2027, 1, self.random.randint(1, 28))),
                (datetime, lambda: datetime(2027, 1, 1, self.random.randint(0, 1), tzinfo=UTC)),
                (time, lambda: time(self.random.randint(0, 23), microsecond=5)),
                (timedelta, lambda: timedelta(microseconds=number())),
                (Path, lambda: Path(text())),
                (bson.ObjectId, lambda: bson.ObjectId(self.random.randbytes(12))),
                (bson.Int64, lambda: bson.Int64(number())),
                (bson.Decimal128, lambda: bson.Decimal128(str(number()))),
            ]
        )

    def enum(self, _):
        base = self.random.choice([Enum, StrEnum, IntEnum])
        cls = base(self._name(), {f"M{n}": n if base is IntEnum else f"v{n}" for n in range(2)})
        return cls, lambda: self.random.choice(list(cls))

    def union(self, depth):
        kind = self.random.choice([self.any, self.model, self.single])
        members = [kind(max(depth, 0)) for _ in range(self.random.randint(2, 3))]
        hints = tuple(hint for hint, _ in members)
        return Union[hints], lambda: self.random.choice(members)[1]()  # noqa: UP007

    def container(self, depth):
        hint, make = self.any(depth)
        other, make_other = self.any(depth)
        some = lambda: [make() for _ in range(self.random.randint(0, 2))]  # noqa: E731
        named = NamedTuple(self._name(), [("a", hint), ("b", other)])  # noqa: UP014
        member, make_member = self.enum(0)
        return self.random.choice(
            [
                (list[hint], some),
                (tuple[hint, ...], lambda: tuple(some())),
                (Sequence[hint], lambda: self.random.choice([list, tuple])(some())),
                (tuple[hint, other], lambda: (make(), make_other())),
                (named, lambda: named(make(), make_other())),
                (dict[str, hint], lambda: dict(zip(FIELDS, some(), strict=False))),
                (set[member], lambda: {make_member()}),
                (frozenset[member | date], lambda: frozenset([make_member(), date(2027, 1, 1)])),
            ]
        )

    def model(self, depth):
        names = self.random.sample(FIELDS, self.random.randint(1, 3))
        aliases = dict(zip(names, self.random.sample([*FIELDS, "_id"], 3), strict=False))
        aliases = aliases if self.random.random() < 0.3 else {}
        fields, makers = {}, {}
        for name in names:
            hint, make = self._changing() if self.random.random() < 0.3 else self.any(max(depth, 0))
            optional = self.random.random() < 0.4
            default = {"default_factory": make} if optional else {}
            fields[name] = hint, Field(alias=aliases.get(name), **default)
            makers[aliases.get(name, name)] = make, optional
        config = ConfigDict(
            arbitrary_types_allowed=True,
            frozen=self.random.random() < 0.2,
            # pydantic does not allow extra fields around a dataclass with init=False.
            extra=self.random.choice(["ignore", "forbid" if depth > 0 else "allow"]),
            use_enum_values=self.random.random() < 0.1,
        )
        base = pydantic.create_model(self._name(), __config__=config, **fields)
        subclass = pydantic.create_model(self._name(), __base__=base, more=(int, 1))

        def make_one():
            given = {
                key: make()
                for key, (make, optional) in makers.items()
                if not optional or self.random.random() < 0.5
            }
            return subclass(**given, more=2) if self.random.random() < 0.3 else base(**given)

        return base, make_one

    def _changing(self):
        """A field whose validator or serializer changes the value each time."""
        return self.random.choice(
            [
                (Annotated[int, AfterValidator(lambda n: n * 100)], lambda: 5),
                (Annotated[str, BeforeValidator(lambda text: f"<{text}>")], lambda: "x"),
                (Annotated[str, PlainSerializer(lambda text: "**" + text[-1:])], lambda: "123"),
                (Annotated[int, PlainSerializer(lambda n: f"{n} pieces")], lambda: 3),
            ]
        )

    def dataclass(self, depth):
        parts = {name: self.any(max(depth, 0)) for name in FIELDS[: self.random.randint(1, 2)]}
        late = ("id", int | None, dataclasses.field(init=False, default=None))
        fields = [*((name, hint) for name, (hint, _) in parts.items()), late]
        cls = dataclasses.make_dataclass(self._name(), fields, frozen=self.random.random() < 0.5)

        def make_one():
            made = cls(**{name: make() for name, (_, make) in parts.items()})
            object.__setattr__(made, "id", self.random.choice([None, 7]))
            return made

        return cls, make_one

    def _name(self):
        return f"Generated{next(_numbers)}"


def facts(value):
    """All that a handler could find out about a value, in a form that `==` compares."""
    if isinstance(value, BaseModel):
        inside = facts(dict(value)), value.model_fields_set
    elif dataclasses.is_dataclass(value):
        inside = [facts(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        inside = {key: facts(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        inside = [facts(item) for item in value]
    elif isinstance(value, set | frozenset):
        inside = {facts(item) for item in value}
    else:
        inside = value if isinstance(value, datetime) else repr(value)
    return type(value), inside


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("seed", SEEDS)
def test_each_value_arrives_equal_or_the_call_raises(carry, seed):
    generator, refused = Generator(seed), []
    for _ in range(CASES_PER_SEED):
        annotation, make = generator.any(depth=3)
        value = make()
        before = facts(value)
        for by_name in (False, True):
            try:
                arrived, _ = carry(annotation, value, by_name=by_name)
            except InvalidArguments as error:
                refused.append(f"{value!r}: {error}")
            else:
                assert facts(arrived) == before, (annotation, value, arrived)
        assert facts(value) == before
    # Refusing keeps the guarantee too, but nothing here needs to be refused.
    assert refused == []
