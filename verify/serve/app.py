"""The HTTP side of the service: who may ask, how much, and how many may wait."""

import asyncio
import hmac
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from starlette.requests import ClientDisconnect

from verify.errors import UsageError
from verify.serve.graders import Graders
from verify.serve.submissions import Submission, submission_of

MOST_BYTES = 4 * 2**20  # of a request's body
_READING_SECONDS = 30.0
_CLIENT_HAS_GONE = 499


def _require_token(request: Request, token: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
        raise HTTPException(
            401, "send the service's token, as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"}
        )


async def _submission_in(request: Request) -> Submission:
    body = bytearray()
    try:
        async with asyncio.timeout(_READING_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MOST_BYTES:
                    raise HTTPException(413, f"the body is over the limit of {MOST_BYTES >> 20} MB")
        return submission_of(bytes(body))
    except TimeoutError:
        raise HTTPException(408, f"the body did not arrive within {_READING_SECONDS:g} s") from None
    except ClientDisconnect:
        raise HTTPException(_CLIENT_HAS_GONE) from None
    except UsageError as error:
        raise HTTPException(400, str(error)) from None


def app_for(graders: Graders, token: str, most_waiting: int) -> FastAPI:
    app = FastAPI(openapi_url=None)
    threads, turn = ThreadPoolExecutor(graders.count), asyncio.Semaphore(graders.count)
    admitted = 0

    @app.get("/health")
    async def health() -> dict[str, Any]:
        running = min(admitted, graders.count)
        return {"status": "ok", "running": running, "waiting": admitted - running}

    @app.post("/grade")
    async def grade(request: Request) -> dict[str, Any]:
        nonlocal admitted
        _require_token(request, token)
        if admitted >= graders.count + most_waiting:
            raise HTTPException(
                503, f"the queue is full, with {most_waiting:,} waiting: try again", {"Retry-After": "1"}
            )
        admitted += 1
        try:
            submission = await _submission_in(request)
            async with turn:
                if await request.is_disconnected():
                    raise HTTPException(_CLIENT_HAS_GONE)
                return await asyncio.wrap_future(threads.submit(graders.grade, submission))
        finally:
            admitted -= 1

    return app
