"""The page's files, its JSON routes and the hits' pictures. docs/search.md describes each."""

import asyncio
import hashlib
import json
import os
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote

from cachetools import LRUCache
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.staticfiles import StaticFiles

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.search.querying.searcher import MAX_HITS, MAX_QUERY, Follower, Searcher
from vlmo_jax.search.store import nearest
from vlmo_jax.search.store.filters import Filter
from vlmo_jax.search.store.segments import Segment
from vlmo_jax.search.web import results
from vlmo_jax.search.web.guard import Guard
from vlmo_jax.search.web.previews import LARGE_SIDE, SIDE, Previews, jpeg, shrunk
from vlmo_jax.search.web.results import Json, NotFound

STATIC = Path(__file__).with_name("static")
PAGE_SIZE = 24
MAX_UPLOAD = 100_000_000  # bytes
EXAMPLE_SIDE = 2400  # pixels; a JPEG with twice as many on its short side is never decoded whole
HALVED_FROM = 30_000_000  # pixels of an example; embedding copies them three times
MAX_TEXTS = 256  # embedded by one request
EXAMPLES = 256  # uploads that are remembered, so that reload and Back work
DECODERS = 3  # previews made at once
SIDES = {"thumbnail": SIDE, "large": LARGE_SIDE}

Size = Literal["thumbnail", "large"]
Top = Annotated[int, Query(ge=1, le=MAX_HITS)]
Count = Annotated[int, Query(ge=0, le=MAX_HITS)]


def _filter(
    folder: Annotated[str, Query(alias="in")] = "",
    after: str = "",
    before: str = "",
    kind: str = "",
) -> Filter:
    return Filter(folder, after, before, kind)


Only = Annotated[Filter, Depends(_filter)]


def make_app(follower: Follower, hosts: tuple[str, ...], token: str) -> FastAPI:
    previews = Previews()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        previews.close()

    app = FastAPI(openapi_url=None, lifespan=lifespan)
    app.add_middleware(Guard, hosts=hosts, token=token)
    for kind in (UserError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _explain)
    app.include_router(_search_routes(follower), prefix="/api")
    app.include_router(_embedding_routes(follower), prefix="/api/embed")
    app.include_router(_media_routes(follower, previews), prefix="/hits/{id}")
    app.mount("/", StaticFiles(directory=STATIC, html=True))
    return app


def _search_routes(follower: Follower) -> APIRouter:
    router, one_upload = APIRouter(), asyncio.Semaphore()
    # An upload's vector and thumbnail, by the model's fingerprint and the upload's id.
    examples: LRUCache[tuple[str, str], tuple[nearest.Query, bytes]] = LRUCache(EXAMPLES)
    lock = threading.Lock()

    def recall(searcher: Searcher, example: str) -> tuple[nearest.Query, bytes]:
        with lock:
            if found := examples.get((searcher.embedder.fingerprint, example)):
                return found
        raise NotFound("The server no longer has this picture. Choose it again.")

    def remember(upload: bytes) -> str:
        searcher, example = follower.current(), hashlib.sha256(upload).hexdigest()[:16]
        picture = open_picture(upload, EXAMPLE_SIDE, rough=True)
        if picture.width * picture.height > HALVED_FROM:
            picture = picture.reduce(2)
        kept = searcher.example_vector(picture), jpeg(shrunk(picture, SIDE))
        with lock:
            examples[searcher.embedder.fingerprint, example] = kept
        return example

    @router.get("/index")
    def index() -> Response:
        limits = {"max_upload": MAX_UPLOAD, "max_query": MAX_QUERY, "max_hits": MAX_HITS}
        return _json(results.describe_index(follower.current()) | limits)

    @router.get("/search")
    def search(
        only: Only,
        q: str | None = None,
        like: str | None = None,
        example: str | None = None,
        top: Top = PAGE_SIZE,
        offset: Count = 0,
        rerank: Count = 0,
    ) -> Response:
        if [q, like, example].count(None) != 2:
            raise UserError("Give one of q, like and example.")
        searcher = follower.current()
        if q is not None:
            return _json(results.search_words(searcher, q, only, offset, top, rerank))
        if rerank:
            raise UserError("rerank compares words with pictures, so it needs q.")
        if like is not None:
            (vector,) = searcher.store.segments([results.look_up(searcher, like)[0]])[1]
        else:
            vector, _ = recall(searcher, example or "")
        matches = searcher.by_vector(vector, offset + top + 1, only)
        return _json(results.page_of(searcher, matches, offset, top) | {"example": example})

    @router.post("/search")
    async def search_by_upload(request: Request, only: Only, top: Top = PAGE_SIZE) -> Response:
        upload = await _body(request)
        async with one_upload:
            example = await run_in_threadpool(remember, upload)
        return await run_in_threadpool(search, only, example=example, top=top)

    @router.get("/examples/{example}")
    def example_thumbnail(example: str) -> Response:
        return Response(recall(follower.current(), example)[1], media_type="image/jpeg")

    return router


def _embedding_routes(follower: Follower) -> APIRouter:
    router, one_at_a_time = APIRouter(), asyncio.Semaphore()

    def embed_texts(body: bytes) -> Response:
        embedder, texts = follower.current().embedder, _texts_in(body)
        notices = [embedder.notices(text) for text in texts]
        return _json({"vectors": embedder.texts(texts).tolist(), "notices": notices})

    def embed_picture(body: bytes) -> Response:
        return _json({"vector": follower.current().example_vector(body).tolist()})

    @router.post("/texts")
    async def texts(request: Request) -> Response:
        body = await _body(request)
        async with one_at_a_time:
            return await run_in_threadpool(embed_texts, body)

    @router.post("/picture")
    async def picture(request: Request) -> Response:
        body = await _body(request)
        async with one_at_a_time:
            return await run_in_threadpool(embed_picture, body)

    return router


def _media_routes(follower: Follower, previews: Previews) -> APIRouter:
    router, decoders, one_map = APIRouter(), asyncio.Semaphore(DECODERS), asyncio.Semaphore()

    def indexed(id: str) -> tuple[Searcher, Segment]:
        searcher = follower.current()
        _, segment = results.look_up(searcher, id)
        if problem := results.PROBLEMS.get(searcher.state(segment)):
            raise NotFound(problem)
        return searcher, segment

    async def in_turn(
        request: Request, turn: asyncio.Semaphore, id: str, make: Callable[..., Any], *options: Any
    ) -> Any:
        """Drops work that nobody waits for any more, as after a new search."""
        async with turn:
            if await request.is_disconnected():
                raise ClientDisconnect
            return await run_in_threadpool(lambda: make(*indexed(id), *options))

    @router.get("/file")
    @router.get("/file/{title}")  # a browser names the tab after an address's last part
    def file(id: str) -> Response:
        searcher, segment = indexed(id)
        path = searcher.path(segment)
        disposition = f"inline; filename*=utf-8''{quote(os.fsencode(path.name))}"
        return FileResponse(path, headers={"Content-Disposition": disposition})

    @router.get("/map")
    async def attention_map(
        request: Request,
        id: str,
        word: Annotated[str, Query(min_length=1, max_length=MAX_QUERY)],
        size: Size = "thumbnail",
    ) -> Response:
        picture = await in_turn(request, one_map, id, previews.attention_map, word, SIDES[size])
        return Response(picture, media_type="image/jpeg")

    @router.get("/clip.{container}")
    async def clip(request: Request, id: str, container: Literal["mp4", "webm"]) -> Response:
        path = await in_turn(request, decoders, id, previews.clip, container)
        return FileResponse(path, media_type=f"video/{container}")  # which answers Range requests

    @router.get("/{size}")
    async def picture(request: Request, id: str, size: Size) -> Response:
        picture = await in_turn(request, decoders, id, previews.picture, SIDES[size])
        return Response(picture, media_type="image/jpeg")

    return router


async def _body(request: Request) -> bytes:
    too_large = HTTPException(413, f"An upload can have at most {MAX_UPLOAD // 10**6} MB.")
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():  # a chunked body states no length
        body += chunk
        if len(body) > MAX_UPLOAD:
            raise too_large
    return bytes(body)


def _texts_in(body: bytes) -> list[str]:
    try:
        texts = json.loads(body)["texts"]
    except (ValueError, KeyError, TypeError, RecursionError):
        texts = None
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise UserError('The body must be JSON such as {"texts": ["a dog", "a piano"]}.')
    if not 1 <= len(texts) <= MAX_TEXTS or max(map(len, texts)) > MAX_QUERY:
        raise UserError(f"Give 1 to {MAX_TEXTS} texts, of at most {MAX_QUERY:,} characters each.")
    return texts


def _json(content: Json, status: int = 200) -> Response:
    """As ASCII, since a name that is not UTF-8 has no other spelling."""
    return Response(json.dumps(content), status, media_type="application/json")


def _explain(request: Request, error: Exception) -> Response:
    """Programs get JSON. A hit's address may be open in a tab, where a sentence reads better."""
    status, message = 404 if isinstance(error, NotFound) else 400, str(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        message = " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
    if request.scope["path"].startswith("/api/"):
        return _json({"error": message}, status)
    return PlainTextResponse(message.replace("`", "").encode(errors="replace"), status)
