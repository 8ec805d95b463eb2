"""The models of Beanie, ODMantic and SQLAlchemy as arguments, selectors and results."""

import sys
from datetime import datetime
from decimal import Decimal
from uuid import UUID

import beanie
import bson
import odmantic
import pydantic
import pymongo
import pytest
from sqlalchemy import ForeignKey, create_engine, orm

from scheduler import InvalidArguments
from tests.support.waiting import drain

NAIVE = datetime.fromisoformat("2027-01-01T09:30:00.123")


class Team(beanie.Document):
    name: str


class User(beanie.Document):
    email: str
    joined: datetime
    nickname: str | None = None
    team: beanie.Link[Team] | None = None

    class Settings:
        use_revision = True
        use_state_management = True


@pytest.fixture
async def user(replica_set, db):
    async with pymongo.AsyncMongoClient(replica_set.url) as client:
        await beanie.init_beanie(client[db.name], document_models=[Team, User])
        team = await Team(name="t").insert()
        yield await User(email="a@example.com", joined=NAIVE, team=team).insert()


@pytest.mark.parametrize("fetch_links", [False, True])
async def test_a_beanie_document_arrives_ready_to_be_saved(app, user, fetch_links):
    loaded = await User.get(user.id, fetch_links=fetch_links)
    got = []

    @app.job
    async def rename(user: User):
        got.append(user.model_copy())
        user.nickname = "ada"
        await user.save_changes()
        return user

    job = await rename.now(loaded)
    await drain(app)

    result = await app.result(job)
    assert (result["id"], result["joined"]) == (user.id, NAIVE.isoformat())
    assert (got[0].id, got[0].joined, got[0].revision_id) == (user.id, NAIVE, loaded.revision_id)
    assert type(got[0].team) is (Team if fetch_links else beanie.Link)
    assert got[0].model_dump(mode="json") == loaded.model_dump(mode="json")
    assert (await User.get(user.id)).nickname == "ada"


async def test_a_beanie_id_is_an_argument_a_selector_a_key_and_a_result(app, user):
    @app.job
    async def look_up(id: beanie.PydanticObjectId):
        assert type(id) is beanie.PydanticObjectId
        return id

    job = await look_up.options(key=user.id).now(user.id)
    assert [one.id async for one in app.jobs(data={"id": user.id})] == [job.id]
    await drain(app)
    assert await app.result(job) == user.id


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="ODMantic 1.1 fails on Python 3.14")
@pytest.mark.parametrize("by_name", [False, True])
def test_an_odmantic_model_arrives_equal(carry, by_name):
    class Address(odmantic.EmbeddedModel):
        city: str = "Berlin"

    class Shop(odmantic.Model):
        opened: datetime
        fee: Decimal
        visits: bson.Int64
        logo: bson.Binary
        total: bson.Decimal128
        address: Address

    shop = Shop(
        opened=NAIVE,
        fee=Decimal("1.5"),
        visits=3,
        logo=b"png",
        total=bson.Decimal128("2.5"),
        address=Address(),
    )
    arrived, _ = carry(Shop, shop, by_name=by_name)
    assert arrived == shop
    assert arrived.model_dump_doc() == shop.model_dump_doc()
    arrived.fee = Decimal(2)  # ODMantic notes the change in state that `__init__` sets up.
    assert "fee" in arrived.__fields_modified__


class Table(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Order(Table):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(init=False, primary_key=True)
    item: orm.Mapped[str]


def test_a_sqlalchemy_dataclass_keeps_its_id_and_can_join_a_session(carry):
    engine = create_engine("sqlite://")
    Table.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(order := Order(item="tea"))
        session.commit()
        arrived, _ = carry(Order, order)
        assert (arrived.id, arrived.item) == (1, "tea")
        assert session.merge(arrived) is order
    engine.dispose()


class Customer(Table):
    __tablename__ = "customers"
    id: orm.Mapped[int] = orm.mapped_column(init=False, primary_key=True)
    name: orm.Mapped[str]
    notes: orm.Mapped[list["Note"]] = orm.relationship(init=False, back_populates="customer")


class Note(Table):
    __tablename__ = "notes"
    id: orm.Mapped[int] = orm.mapped_column(init=False, primary_key=True)
    customer_id: orm.Mapped[int] = orm.mapped_column(ForeignKey("customers.id"), init=False)
    customer: orm.Mapped[Customer] = orm.relationship(init=False, back_populates="notes")


def test_a_sqlalchemy_relationship_that_cannot_be_loaded_is_refused(carry):
    engine = create_engine("sqlite://")
    Table.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(customer := Customer(name="Ada"))
        session.commit()
        session.refresh(customer)
    engine.dispose()
    with pytest.raises(InvalidArguments, match=r"x\.notes: reading it raised DetachedInstance"):
        carry(Customer, customer)


# asyncpg gives such values: a subclass that has the name of its base.
DriverUuid = type("UUID", (UUID,), {})


@pytest.mark.parametrize("by_name", [False, True])
@pytest.mark.parametrize(
    ("annotation", "id"), [(bson.ObjectId, odmantic.ObjectId()), (UUID, DriverUuid(int=1))]
)
def test_a_librarys_subclass_of_an_id_arrives_as_the_annotated_class(
    carry, annotation, id, by_name
):
    config = {"arbitrary_types_allowed": True}
    model = pydantic.create_model("Row", id=(annotation, ...), __config__=config)
    assert carry(annotation, id, by_name=by_name)[0] == id
    assert carry(model, model(id=id), by_name=by_name)[0].id == id


def test_a_sqlalchemy_relationship_that_points_back_is_refused(carry):
    customer = Customer(name="Ada")
    customer.notes.append(Note())
    with pytest.raises(InvalidArguments, match=r"notes\[0\]\.customer: it contains itself"):
        carry(Customer, customer)
