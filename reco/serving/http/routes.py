"""The routes. Each takes the watcher's `answers` once, so a reply never mixes two versions."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import unquote_to_bytes

from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect

from reco.errors import InputError
from reco.progress import printable
from reco.serving.http.access import Access
from reco.serving.http.messages import MOST_BODY_BYTES, MOST_TOP, Health, Refusal, Reply, Visitor
from reco.serving.http.watcher import Watcher
from reco.version import VERSION

_BODY_SECONDS = 10
_LIVE_THREADS = 2
"""More would only compete for the interpreter. With two, one slow request holds up no other."""

# The routes read their own input, which is faster and lets them refuse a body before it is whole.
_LIST_INPUT = {
    "parameters": [
        {"name": "id", "in": "path", "required": True, "schema": {"type": "string"}},
        {
            "name": "top",
            "in": "query",
            "schema": {"type": "integer", "minimum": 1, "maximum": MOST_TOP},
        },
    ]
}
_VISITOR_INPUT = {
    "requestBody": {
        "description": f"At most {MOST_BODY_BYTES:,} bytes.",
        "required": True,
        "content": {"application/json": {"schema": Visitor.model_json_schema()}},
    }
}


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # Its parent stops at a newline.


register_url_convertor("reco_id", _AnyText())


def application(watcher: Watcher, token: str, host: str) -> FastAPI:
    app = FastAPI(
        title="reco",
        version=VERSION,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": Refusal, "description": "Refused, with the cause."}},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Access, token=token, host=host)
    threads = ThreadPoolExecutor(_LIVE_THREADS)

    @app.get("/lists/{id:reco_id}", response_model=Reply, openapi_extra=_LIST_INPUT)
    async def stored_list(request: Request) -> Response:
        """The stored list of a percent-encoded id, or 404 if it has none."""
        id = _id_in(request.scope["raw_path"])
        if (items := watcher.answers.stored(id, _top_in(request))) is None:
            raise HTTPException(404, f"There is no list for {id!r}.")
        return _json(items=items)

    @app.post("/recommend", response_model=Reply, openapi_extra=_VISITOR_INPUT)
    async def recommend(request: Request) -> Response:
        """A list for a visitor's items, or 409 if this result cannot answer live."""
        visitor, answers = await _visitor_in(request), watcher.answers
        if answers.why_not_live:
            raise HTTPException(409, f"{answers.why_not_live} GET /lists/{{id}} still answers.")
        try:
            return _json(items=await asyncio.wrap_future(threads.submit(answers.live, visitor)))
        except InputError as error:
            raise HTTPException(400, str(error)) from None

    @app.get("/health", response_model=Health)
    async def health(request: Request) -> Response:
        """Always 200, as a stale server still answers. Without the token, only `status`."""
        problem = watcher.problem and printable(watcher.problem)
        details = {"problem": problem, "result": watcher.answers.about}
        status = "stale" if problem else "ok"
        return _json(status=status, **(details if request.scope["is_trusted"] else {}))

    if token:
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
    return app


def _json(**content: object) -> Response:
    return Response(to_json(content), media_type="application/json")


def _id_in(raw_path: bytes) -> str:
    """From the path as it was sent: uvicorn's decoded one has a stand-in for each faulty byte."""
    try:
        return unquote_to_bytes(raw_path).decode().removeprefix("/lists/")
    except UnicodeDecodeError:
        raise HTTPException(400, "The id is not percent-encoded UTF-8.") from None


def _top_in(request: Request) -> int | None:
    top = None
    for name, value in request.query_params.multi_items():
        if name != "top":
            raise HTTPException(400, f"{name!r} is unknown: only top is. In an id, write ? as %3F.")
        if not (value.isdecimal() and len(value) < 10 and 1 <= (top := int(value)) <= MOST_TOP):
            raise HTTPException(400, f"top: expected a whole number from 1 to {MOST_TOP}.")
    return top


async def _visitor_in(request: Request) -> dict[str, Any]:
    if request.query_params:
        raise HTTPException(400, "Give the keywords in the JSON body, and none in the URL.")
    try:
        return vars(Visitor.model_validate_json(await _body_of(request)))
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        # The second place of a location in `ids` names the form that they were read as.
        path = [*fault["loc"][:1], *fault["loc"][2 if fault["loc"][:1] == ("ids",) else 1 :]]
        where = ".".join(map(str, path))[:100] or "The body"
        raise HTTPException(400, f"{where}: {fault['msg']}.") from None


async def _body_of(request: Request) -> bytearray:
    too_large = HTTPException(413, f"The body is over the limit of {MOST_BODY_BYTES:,} bytes.")
    if int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MOST_BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} s.") from None
    return body
