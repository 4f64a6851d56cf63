"""Keeps other accounts, other machines and other web sites away from the user's pictures."""

import os
import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vlmo_jax.errors import UserError

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # an address may hold the token
    # A file may be edited and indexed again under the same address.
    "Cache-Control": "private, no-cache",
}
REFUSAL = "Open the address that vlmo serve printed, with its token."


def new_token() -> str:
    """A random one, unless $VLMO_TOKEN gives one that outlasts a restart."""
    token = os.environ.get("VLMO_TOKEN") or secrets.token_hex(24)
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,}", token):
        raise UserError("VLMO_TOKEN must be 16 or more letters, digits, hyphens or underscores.")
    return token


class Guard:
    """Lets a request through only with the `token`, which it may bring in four ways.

    - `?token=TOKEN`, as in the printed address. The page then leaves a cookie.
    - That cookie.
    - The header `Authorization: Bearer TOKEN`.
    - `/TOKEN` before the path, for a frame in a notebook, where browsers drop cookies.

    With `hosts`, a request to any other name is refused: a site could point its own here.
    """

    def __init__(self, app: ASGIApp, hosts: tuple[str, ...], token: str) -> None:
        self.app, self.hosts, self.token = app, hosts, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        first, _, rest = scope["path"].removeprefix("/").partition("/")
        if in_path := self._is_token(first):
            scope = {**scope, "path": f"/{rest}"}
        request = Request(scope)
        if not (self._is_from_here(request) and (in_path or self._brings_token(request))):
            return await PlainTextResponse(REFUSAL, 403)(scope, receive, send)

        headers = dict(HEADERS)
        if scope["path"] == "/" and "token" in request.query_params:
            cookie = f"{_cookie_name(request)}={self.token}"
            headers["Set-Cookie"] = f"{cookie}; Path=/; HttpOnly; SameSite=Lax"

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        await self.app(scope, receive, send_with_headers)

    def _is_from_here(self, request: Request) -> bool:
        if self.hosts and request.url.hostname not in self.hosts:
            return False
        # Another site may link to the page, and do no more. A page on another port of this host is
        # "same-site", and its requests would bring the cookie. Programs send no such header.
        from_elsewhere = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return not from_elsewhere or request.scope["path"] == "/"

    def _brings_token(self, request: Request) -> bool:
        offered = (
            request.query_params.get("token", ""),
            request.cookies.get(_cookie_name(request), ""),
            request.headers.get("authorization", "").partition(" ")[2],
        )
        return any(map(self._is_token, offered))

    def _is_token(self, text: str) -> bool:
        return text.isascii() and secrets.compare_digest(text, self.token)


def _cookie_name(request: Request) -> str:
    """The ports of a host share their cookies, and each port may have a server of ours."""
    return "vlmo-" + re.sub("[^A-Za-z0-9]", "-", request.headers.get("host", ""))
