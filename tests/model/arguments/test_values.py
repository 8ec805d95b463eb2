"""What was passed is what arrives: one case for each way in which a value could change."""

import re
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, StrEnum
from ipaddress import IPv4Address
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import uuid4
from zoneinfo import ZoneInfo

import bson
import pydantic
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr, RootModel
from typing_extensions import TypeAliasType, TypedDict

from scheduler import InvalidArguments
from scheduler.model.arguments import Arguments, pack_by_name
from scheduler.model.codec import as_read
from scheduler.model.encryption import Keyring

T = TypeVar("T")
NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)
DAY = date(2027, 1, 1)


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


class Email(BaseModel):
    to: str


class Sms(BaseModel):
    to: str


class Newsletter(Email):
    issue: int


class Account(BaseModel):
    id: str = Field(alias="_id")
    billing_id: str = Field(alias="id")


class Price(BaseModel):
    cents: int

    @pydantic.field_validator("cents")
    @classmethod
    def in_cents(cls, value):
        assert value < 1000
        return value * 100


class Doubled(BaseModel):
    n: int

    @pydantic.model_validator(mode="after")
    def double(self):
        self.n *= 2
        return self


class Card(BaseModel):
    number: str

    @pydantic.field_serializer("number")
    def mask(self, number):
        return "****" + number[-4:]


class CheckedCard(Card):
    number: str = Field(pattern=r"^\d+$")


class Summary(BaseModel):
    a: int
    b: int

    @pydantic.model_serializer
    def as_text(self):
        return f"{self.a + self.b}"


class Outbox(BaseModel):
    first: Email
    rest: list[Email | Sms] = []
    at: datetime | date | None = None


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str = ""


class Counter(BaseModel):
    _seen = PrivateAttr(default_factory=set)
    _since: date | None = PrivateAttr(None)
    _lock = PrivateAttr(default_factory=threading.Lock)

    def __eq__(self, other):
        return (self._seen, self._since) == (other._seen, other._since)


def used_counter():
    counter = Counter()
    counter._seen, counter._since = {1}, DAY
    return counter


class Frozen(BaseModel, frozen=True):
    a: int = 0


class Box(BaseModel, Generic[T]):
    item: T


class Logged(BaseModel):
    at: datetime


@dataclass
class Row:
    name: str
    id: int | None = field(init=False, default=None)


def saved_row():
    row = Row("a")
    row.id = 7
    return row


@dataclass(frozen=True, slots=True)
class Scaled:
    n: int

    def __post_init__(self):
        object.__setattr__(self, "n", self.n * 100)


@dataclass
class Pair(Generic[T]):
    left: T


@dataclass
class Point:
    x: float


@pydantic.dataclasses.dataclass
class Tenfold:
    n: Annotated[int, pydantic.AfterValidator(lambda n: n * 10)]


class Color(StrEnum):
    RED = "red"


class Mood(StrEnum):
    RED = "red"


class Size(Enum):
    SMALL = (1, 2)


class Access(Flag):
    READ = 1
    WRITE = 2


class Span(NamedTuple):
    start: datetime | date
    days: int


class Letter(TypedDict):
    message: Email | Sms


Message = TypeAliasType("Message", Email | Sms)

CARRIED = {
    "unset fields": (Patch, Patch(name="a")),
    "a union of like models": (Email | Sms, Sms(to="x")),
    "a subclass": (Email, Newsletter(to="x", issue=1)),
    "any model": (BaseModel, Sms(to="x")),
    "crossed aliases": (Account, Account(_id="a", id="b")),
    "a field validator": (Price, Price(cents=5)),
    "a validator that refuses its own output": (Price, Price(cents=50)),
    "a model validator": (list[Doubled], [Doubled(n=1)]),
    "a masking serializer": (Card, Card(number="12345678")),
    "a mask that is not valid": (CheckedCard, CheckedCard(number="12345678")),
    "a model serializer": (Summary, Summary(a=1, b=2)),
    "nested": (Outbox, Outbox(first=Newsletter(to="x", issue=1), rest=[Sms(to="y")], at=DAY)),
    "extra fields": (Open, Open(more=1)),
    "private attributes": (Counter, used_counter()),
    "a root model": (RootModel[list[Email | Sms]], RootModel[list[Email | Sms]]([Sms(to="x")])),
    "a generic model": (Box[Email] | Box[Sms], Box[Sms](item=Sms(to="x"))),
    "a naive datetime in a model": (Logged, Logged(at=NOON.replace(tzinfo=None, microsecond=1))),
    "init=False": (Row, saved_row()),
    "__post_init__": (Scaled, Scaled(5)),
    "a generic dataclass": (Pair[Email | Sms], Pair(Sms(to="x"))),
    "a pydantic dataclass": (Tenfold, Tenfold(1)),
    "a date or a datetime": (datetime | date, DAY),
    "a date or text": (str | date, DAY),
    "a datetime as a date": (date | datetime, NOON),
    "a time": (str | time, time(9, 30)),
    "a timedelta": (str | timedelta, timedelta(days=400, microseconds=1)),
    "a path": (str | Path, Path("a/b")),
    "an address": (str | IPv4Address, IPv4Address("10.0.0.1")),
    "like enums": (Color | Mood, Mood.RED),
    "an enum or text": (str | Color, Color.RED),
    "an enum of tuples": (Size, Size.SMALL),
    "flags": (int | Access, Access.READ | Access.WRITE),
    "a literal": (Literal[Color.RED] | str, Color.RED),
    "a tuple or a list": (list[int] | tuple[int, ...], (1, 2)),
    "a sequence": (Sequence[Email | Sms], (Sms(to="x"),)),
    "a set of models": (frozenset[Frozen], frozenset([Frozen(), Frozen(a=1)])),
    "a named tuple": (Span, Span(DAY, 2)),
    "a typed dict": (Letter, {"message": Sms(to="x")}),
    "enum keys": (dict[str | Color, int], {Color.RED: 1}),
    "an ordered dict": (Mapping[str, int] | OrderedDict[str, int], OrderedDict(b=1, a=2)),
    "a defaultdict": (defaultdict[str, list[Email | Sms]], defaultdict(list, a=[Sms(to="x")])),
    "a type alias": (list[Message], [Email(to="x"), Sms(to="x")]),
    "Int64": (bson.Int64, bson.Int64(5)),
    "Decimal128": (bson.Decimal128, bson.Decimal128("1.50")),
    "Binary": (bson.Binary, bson.Binary(b"ab", 5)),
    "generic Binary": (bson.Binary, bson.Binary(b"ab")),
    "Regex": (bson.Regex, bson.Regex("^a", 2)),
    "Timestamp": (bson.Timestamp, bson.Timestamp(1, 2)),
    "DBRef": (bson.DBRef, bson.DBRef("users", bson.ObjectId())),
    "MinKey": (bson.MinKey, bson.MinKey()),
    "DatetimeMS": (bson.DatetimeMS, bson.DatetimeMS(NOON)),
    "Code": (bson.Code, bson.Code("x")),
    "SON": (bson.SON, bson.SON(a=1)),
}


@pytest.mark.parametrize("by_name", [False, True], ids=["checked", "by name"])
@pytest.mark.parametrize(("annotation", "value"), CARRIED.values(), ids=CARRIED)
def test_a_value_arrives_as_it_was_passed(carry, annotation, value, by_name):
    arrived, _ = carry(annotation, value, by_name=by_name)
    assert arrived == value
    assert type(arrived) is type(value)
    assert _printed(arrived) == _printed(value)


def _printed(value):
    """`repr` shows the classes inside a value, and a dump shows which fields were set."""
    if isinstance(value, datetime | frozenset):
        return None
    return repr(value), isinstance(value, BaseModel) and value.model_dump(exclude_unset=True)


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (date, "2027-01-01", DAY),
        (float, 5, 5.0),
        (bson.ObjectId, "a" * 24, bson.ObjectId("a" * 24)),
        (Price, {"cents": 5}, Price(cents=5)),
        (Account, {"_id": "a", "id": "b"}, Account(_id="a", id="b")),
        (list[int], (1, 2), [1, 2]),
        (tuple[Doubled, ...], [Doubled(n=1)], (Doubled(n=1),)),
        (tuple[date, Email | Sms], ["2027-01-01", Sms(to="x")], (DAY, Sms(to="x"))),
        (Outbox, {"first": {"to": "x"}, "at": DAY}, Outbox(first=Email(to="x"), at=DAY)),
        (Point, Point(5), Point(5.0)),
        (datetime, NOON.astimezone(ZoneInfo("Asia/Tokyo")).replace(microsecond=999), NOON),
        (str, Color.RED, "red"),
        (str, Path("a"), "a"),
        (dict, Sms(to="x"), {"to": "x"}),
        (Any, Sms(to="x"), {"to": "x"}),
        (dict[str, Any], {"a": (DAY,)}, {"a": ["2027-01-01"]}),
        (Box[Any], Box[Any](item=(DAY,)), Box[Any](item=["2027-01-01"])),
    ],
    ids=str,
)
@pytest.mark.parametrize("by_name", [False, True], ids=["checked", "by name"])
def test_the_documented_conversions_apply(carry, annotation, value, arrives, by_name):
    arrived, _ = carry(annotation, value, by_name=by_name)
    assert (arrived, type(arrived)) == (arrives, type(arrives))


@pytest.mark.parametrize(
    ("annotation", "value", "fault"),
    [
        (Email, Sms(to="x"), "x: its type is Sms, and the annotation would turn it into Email"),
        (list[Color], [Mood.RED], r"x\[0\]: its type is Mood"),
        (datetime, DAY, "its type is date, and the annotation would turn it into datetime"),
        (Point, Point("far"), "x.x: Input should be a valid number"),
        (Annotated[list[Patch], Field(min_length=2)], [Patch()], "at least 2 items"),
        (bson.Code, bson.Code("x", {"y": 1}), "x: "),
        (re.Pattern, re.compile("a"), "its type is Pattern"),
    ],
    ids=str,
)
def test_a_value_that_would_change_is_refused_with_the_cause(carry, annotation, value, fault):
    with pytest.raises(InvalidArguments, match=fault):
        carry(annotation, value)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Patch, Patch(name="a", email=None)),
        (Email | Sms, Email(to="x")),
        (Point, Point(5)),
        (Box[Any], Box[Any](item=(DAY,))),
        (tuple[date, Color, Decimal], (DAY, Color.RED, Decimal(1))),
        (Any, Patch()),
    ],
    ids=str,
)
def test_a_value_that_needs_no_shape_is_stored_in_format_1(carry, annotation, value):
    _, payload = carry(annotation, value)
    assert (payload.format, payload.shapes) == (1, None)
    assert carry(annotation, value, by_name=True)[1].format == (2 if annotation is Any else 1)


def test_data_is_the_models_dump_whatever_the_shape_holds(carry):
    _, payload = carry(Card, Card(number="12345678"))
    assert (payload.format, payload.data) == (2, {"x": {"number": "****5678"}})


def test_a_long_list_of_models_is_not_much_larger_with_its_shapes(carry):
    arrived, payload = carry(list[Patch], [Patch(name=str(uuid4())) for _ in range(2000)])
    assert {frozenset(patch.model_fields_set) for patch in arrived} == {frozenset(["name"])}
    assert len(payload.shapes["x"]) < len(bson.encode(payload.data)) / 10


def _restore(annotation, payload, **changes):
    def handler(x: annotation): ...

    data = as_read(payload.data) | changes
    return Arguments("job", handler, Keyring()).restore(data, payload.shapes)["x"]


def _model(name, /, base=BaseModel, **fields):
    return pydantic.create_model(name, __module__="elsewhere", __base__=base, **fields)


def test_a_class_may_move_be_renamed_or_gain_a_field_while_its_jobs_wait():
    sms = pack_by_name(Keyring(), {"x": Sms(to="x")})
    moved = _model("Sms", to=(str, ...), urgent=(bool, False))
    assert _restore(Email | moved, sms) == moved(to="x")

    renamed = _model("Change", name=(str, ""), email=(str | None, None))
    arrived = _restore(renamed, pack_by_name(Keyring(), {"x": Patch(name="a")}))
    assert arrived.model_dump(exclude_unset=True) == {"name": "a"}


def test_a_worker_does_not_guess_a_class():
    text = pack_by_name(Keyring(), {"x": _model("Text", to=(str, ...))(to="x")})
    with pytest.raises(InvalidArguments, match="elsewhere:Text is not among"):
        _restore(Email | Sms, text)

    there = _model("Base", to=(str, ...))
    child = pack_by_name(Keyring(), {"x": _model("Child", base=there, n=(int, ...))(to="x", n=1)})
    with pytest.raises(InvalidArguments, match="elsewhere:Child is not loaded here"):
        _restore(_model("Base", to=(str, ...)), child)


def test_a_stored_name_chooses_no_class_outside_the_annotation():
    payload = pack_by_name(Keyring(), {"x": Sms(to="x")})
    assert _restore(Email, payload) == Email(to="x")
    assert _restore(Email | dict[str, Any] | Any, payload) == {"to": "x"}


def test_a_shape_is_not_applied_to_data_that_has_been_changed():
    payload = pack_by_name(Keyring(), {"x": Card(number="12345678")})
    assert _restore(Card, payload, x={"number": "42"}) == Card(number="42")


def test_a_damaged_shape_is_named():
    payload = pack_by_name(Keyring(), {"x": Sms(to="x")})._replace(shapes={"x": b"junk"})
    with pytest.raises(InvalidArguments, match=r"damaged in shapes\.x"):
        _restore(Sms, payload)


def first_only(items):
    return items[:1]


def under_srv(path):
    return Path("srv") / path


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Annotated[tuple[int, ...], AfterValidator(first_only)], (1, 2), (1,)),
        (Annotated[Path, AfterValidator(under_srv)], Path("a"), Path("srv/a")),
        (Annotated[Path, AfterValidator(under_srv)] | None, Path("a"), Path("srv/a")),
        (list[Annotated[Path, AfterValidator(under_srv)]], [Path("a")], [Path("srv/a")]),
        (
            Annotated[list[Email | Sms], AfterValidator(first_only)],
            [Sms(to="x")] * 2,
            [Sms(to="x")],
        ),
    ],
)
def test_a_validator_in_a_parameters_annotation_runs_once(
    carry, annotation, value, expected, by_name
):
    assert carry(annotation, value, by_name=by_name)[0] == expected


def test_an_attribute_that_holds_a_connection_arrives_as_in_a_new_instance(carry):
    class Model(BaseModel):
        _connection = None

    @dataclass
    class Data:
        connection: Any = field(default=None, init=False, compare=False)

    model, data = Model(), Data()
    model._connection = data.connection = threading.Lock()
    assert carry(Model, model)[0]._connection is None
    assert carry(Data, data)[0].connection is None


def test_a_naive_datetime_in_a_field_with_init_false_arrives_equal(carry):
    @dataclass
    class Stamped:
        at: datetime = field(init=False)

    stamped = Stamped()
    stamped.at = NOON.replace(tzinfo=None, microsecond=1)
    assert carry(Stamped, stamped)[0] == stamped


def test_a_pure_path_arrives_equal(carry):
    assert carry(PurePosixPath, PurePosixPath("a/b"))[0] == PurePosixPath("a/b")
