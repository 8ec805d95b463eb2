"""Run with: uvicorn examples.fastapi_motor.web:web"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.sse import EventSourceResponse
from motor.motor_asyncio import AsyncIOMotorClientSession, AsyncIOMotorGridFSBucket
from pydantic import EmailStr
from pymongo.errors import DuplicateKeyError

from examples.fastapi_motor.jobs import app, client, db, export_orders, send_welcome
from scheduler import InvalidArguments, Job


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    await db.users.create_index("email", unique=True)
    async with app.worker():
        yield
    client.close()  # The scheduler never closes a client that it was given.


web = FastAPI(lifespan=lifespan)


@web.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@web.post("/users", status_code=201)
async def sign_up(email: Annotated[EmailStr, Body(embed=True)]) -> dict[str, str]:
    email = email.lower()

    async def store(session: AsyncIOMotorClientSession) -> None:
        # Both or neither: no worker sees the job before the commit.
        await send_welcome.options(session=session).now(email=email)
        await db.users.insert_one({"email": email}, session=session)

    try:
        async with await client.start_session() as session:
            await session.with_transaction(store)
    except DuplicateKeyError:
        raise HTTPException(409, "That address has an account already.") from None
    return {"email": email}


@web.post("/exports", status_code=202)
async def start_export() -> dict[str, str]:
    # A second click joins the export that is under way.
    job = await export_orders.options(unique="all").now()
    return {"id": job.id}


async def find_export(job_id: str) -> Job:
    """The id comes from a request, so it must not reach jobs of any other name."""
    with suppress(InvalidArguments):
        if (job := await app.get(job_id)) and job.name == export_orders.name:
            return job
    raise HTTPException(404, "There is no such export.")


Export = Annotated[Job, Depends(find_export)]


@web.get("/exports/{job_id}/progress", response_class=EventSourceResponse)
async def progress(export: Export) -> AsyncIterator[dict[str, Any]]:
    async for job in app.watch(export.id):
        yield {"state": job.state, "percent": job.progress, "message": job.progress_message}


@web.get("/exports/{job_id}/orders.csv")
async def download(export: Export) -> StreamingResponse:
    if export.state != "succeeded":
        raise HTTPException(409, f"There is no file: the export is {export.state}.")
    file = await AsyncIOMotorGridFSBucket(db).open_download_stream_by_name(export.id)

    async def chunks() -> AsyncIterator[bytes]:
        while chunk := await file.readchunk():
            yield chunk

    return StreamingResponse(chunks(), media_type="text/csv")
