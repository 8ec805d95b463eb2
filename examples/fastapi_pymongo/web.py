"""Run with: uvicorn examples.fastapi_pymongo.web:web"""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from gridfs import AsyncGridFSBucket
from pydantic import EmailStr
from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.errors import DuplicateKeyError

from examples.fastapi_pymongo.jobs import app, client, db, export_orders, send_welcome
from scheduler import InvalidArguments, Job, Unavailable


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    await db.users.create_index("email", unique=True)
    async with app.worker():
        yield
    await client.close()  # The scheduler never closes a client that it was given.


web = FastAPI(lifespan=lifespan)


@web.exception_handler(Unavailable)
async def outage(request: Request, error: Unavailable) -> JSONResponse:
    return JSONResponse({"detail": "The database is not available. Try again soon."}, 503)


@web.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@web.post("/users", status_code=201)
async def sign_up(email: Annotated[EmailStr, Body(embed=True)]) -> dict[str, str]:
    email = email.lower()

    async def store(session: AsyncClientSession) -> None:
        # Both or neither: no worker sees the job before the commit.
        await send_welcome.options(session=session).now(email=email)
        await db.users.insert_one({"email": email}, session=session)

    try:
        async with client.start_session() as session:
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


@web.get("/exports/{job_id}")
async def status(export: Export) -> dict[str, object]:
    return {"state": export.state, "percent": export.progress, "message": export.progress_message}


@web.get("/exports/{job_id}/progress")
async def progress(export: Export) -> StreamingResponse:
    async def events() -> AsyncIterator[str]:
        with suppress(Unavailable):  # The stream ends, and the page connects again.
            async for job in app.watch(export.id):
                yield f"data: {json.dumps(await status(job))}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@web.get("/exports/{job_id}/orders.csv")
async def download(export: Export) -> StreamingResponse:
    if export.state != "succeeded":
        raise HTTPException(409, f"There is no file: the export is {export.state}.")
    file = await AsyncGridFSBucket(db).open_download_stream_by_name(export.id)

    async def chunks() -> AsyncIterator[bytes]:
        while chunk := await file.readchunk():
            yield chunk

    return StreamingResponse(chunks(), media_type="text/csv")
