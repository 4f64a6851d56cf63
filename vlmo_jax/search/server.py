"""Serves the page and its hits. A file is asked for by its id in the index, never by a path."""

import ipaddress
import os
import re
import socket
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import quote

from vlmo_jax.errors import UserError
from vlmo_jax.search import previews
from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.folder import MEDIA_SUFFIXES
from vlmo_jax.search.index import MAX_QUERY, Finder, Hit, by_words
from vlmo_jax.search.store import Stamp
from vlmo_jax.search.wording import printable

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
try:
    import gradio as gr
    import uvicorn
    from fastapi import FastAPI, HTTPException, Request, Response
    from fastapi.responses import FileResponse

    from vlmo_jax.search.page import CSS, make_page
except ImportError as error:
    raise UserError(
        f"The page needs the `web` extra ({error}). In the project's folder: pip install '.[web]'"
    ) from error

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
# Gradio also has routes that upload, proxy and read files. The page needs only these of its API.
GRADIO_API, NEEDED = "/gradio_api", re.compile(r"/(queue/(join|data)|heartbeat/\w+|app_id|info/?)")
HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",  # the next index on this port has the same ids
}


def serve(find: Finder, embedder: Embedder, host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host or LOOPBACK_NAMES[1], port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host!r}, port {port}: {error}. Choose another --port or --host."
        ) from error
    with listener:
        address, port = listener.getsockname()[:2]
        private = ipaddress.ip_address(address).is_loopback
        app = make_app(find, embedder, (*LOOPBACK_NAMES, address, host) if private else ())
        by_words(find, embedder, "a photo", 1)  # compiles, so that the first query is quick
        if not private:
            print("Anyone who can reach this address can see the indexed files.")
        name = f"[{address}]" if ":" in address else address
        folder = printable(find.store.header.folder)
        print(f"Searching {folder} at http://{name}:{port} (Ctrl-C stops it)", flush=True)
        config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
        uvicorn.Server(config).run([listener])


def make_app(find: Finder, embedder: Embedder, hosts: tuple[str, ...]) -> FastAPI:
    """With `hosts`, a request to any other name is refused: a web site could point its own here."""
    app, folder = FastAPI(openapi_url=None), Path(find.store.header.folder)
    one_map_at_a_time = threading.Lock()

    @app.middleware("http")
    async def guard(
        request: Request, proceed: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        _, is_api, route = request.scope["path"].partition(GRADIO_API)
        if (hosts and request.url.hostname not in hosts) or (
            is_api and not NEEDED.fullmatch(route)
        ):
            return Response(status_code=403)
        response = await proceed(request)
        response.headers.update(HEADERS)
        for name in [name for name in response.headers if name.startswith("access-control-")]:
            del response.headers[name]  # Gradio would let other sites read its answers
        return response

    @app.get("/hits/{id}/{form}")
    def media(id: int, form: str, word: str = "") -> Response:
        try:
            hit = _indexed(find, id)
            if form == "file":
                name = quote(os.fsencode(Path(hit.file).name))
                headers = {"Content-Disposition": f"inline; filename*=utf-8''{name}"}
                return FileResponse(hit.file, headers=headers)
            if form == "thumbnail":
                return Response(previews.thumbnail(hit), media_type="image/jpeg")
            if form == "clip" and hit.start is not None:
                return Response(previews.clip(hit), media_type="video/webm")
            if form == "map" and 0 < len(word) <= MAX_QUERY:
                with one_map_at_a_time:
                    picture = previews.attention_map(hit, embedder.run, word)
                return Response(picture, media_type="image/jpeg")
        except (UserError, OSError) as error:
            advice = "This file is gone, changed or unreadable. Run `vlmo index` again."
            raise HTTPException(404, advice) from error
        raise HTTPException(404)

    page = make_page(partial(by_words, find, embedder), folder, "itm" in embedder.run.config.heads)
    theme = gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    return gr.mount_gradio_app(
        app, page, "/", theme=theme, css=CSS, footer_links=[], ssr_mode=False, mcp_server=False
    )


def _indexed(find: Finder, id: int) -> Hit:
    """Only while it is the very file that was indexed, and not a link put in its place since."""
    if segment := find.store.segments([id])[0].get(id):
        file = Path(find.store.header.folder, segment.name)
        if file.suffix.lower() in MEDIA_SUFFIXES and Stamp.of(file) == segment.stamp:
            return Hit(str(file), 0.0, segment.start, segment.end)
    raise FileNotFoundError(id)
