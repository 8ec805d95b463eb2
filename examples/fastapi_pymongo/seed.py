"""Adds enough orders to see the bar move: python -m examples.fastapi_pymongo.seed"""

import asyncio

from examples.fastapi_pymongo.jobs import db


async def seed() -> None:
    await db.orders.insert_many({"cents": 100 + n % 9900} for n in range(300_000))


if __name__ == "__main__":
    asyncio.run(seed())
