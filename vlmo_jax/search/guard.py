"""Keeps other web sites, open in the same browser, away from the user's pictures."""

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",  # a file may be edited and indexed again under the same address
}


class Guard:
    """With `hosts`, a request to any other name is refused: a site could point its own here."""

    def __init__(self, app: ASGIApp, hosts: tuple[str, ...]) -> None:
        self.app, self.hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        if scope["type"] == "http" and not self._allows(Request(scope)):
            refusal = PlainTextResponse("Open the address that `vlmo serve` printed.", 403)
            await refusal(scope, receive, send)
        else:
            await self.app(scope, receive, send_with_headers)

    def _allows(self, request: Request) -> bool:
        if self.hosts and request.url.hostname not in self.hosts:
            return False
        # Another site may link to the page, and do no more. Programs send no such header.
        from_elsewhere = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return not from_elsewhere or request.scope["path"] == "/"
