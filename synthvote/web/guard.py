"""Who may use the server, and how much of it. All is checked before an upload is read."""

import asyncio
import ipaddress
import re
import secrets

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_UPLOAD_BYTES = 50_000_000
MOST_WAITING = 64
STALLED_SECONDS = 60
# The report brings its own styles and pictures.
POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token, self.waiting = app, token, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request, received = Request(scope), 0

        async def limited() -> Message:
            """An upload need not say how long it is."""
            nonlocal received
            try:
                message = await asyncio.wait_for(receive(), STALLED_SECONDS)
            except TimeoutError:  # it would hold its place in the queue for ever
                raise HTTPException(408, "the upload stalled") from None
            if (received := received + len(message.get("body", b""))) > MOST_UPLOAD_BYTES:
                raise _too_large()
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        try:
            self._check_sender(request)
            self._check_load(request)
        except HTTPException as refusal:
            response = JSONResponse({"detail": refusal.detail}, refusal.status_code, refusal.headers)
            return await response(scope, receive, with_headers)
        self.waiting += request.method == "POST"
        try:
            await self.app(scope, limited, with_headers)
        finally:
            self.waiting -= request.method == "POST"

    def _check_sender(self, request: Request) -> None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        # Another site can point a name of its own at this machine, but cannot make the browser call it localhost.
        if not self.token and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
            raise HTTPException(403, "this server answers only as localhost; for any other name, start it with a token")
        if (
            origin
            and origin.lower() not in (f"http://{host}", f"https://{host}")
            and not origin.startswith("chrome-extension://")
        ):
            raise HTTPException(403, "another site may not use this server")
        is_page = request.scope["path"] in ("/", "/docs", "/openapi.json") or request.scope["path"].startswith(
            "/static/"
        )
        if self.token and not is_page:
            given = request.headers.get("authorization", "").removeprefix("Bearer ")
            if not secrets.compare_digest(given.encode(), self.token.encode()):
                raise HTTPException(401, "this server needs its token", {"WWW-Authenticate": "Bearer"})

    def _check_load(self, request: Request) -> None:
        if int(request.headers.get("content-length", 0)) > MOST_UPLOAD_BYTES:
            raise _too_large()
        if request.method == "POST" and self.waiting >= MOST_WAITING:
            raise HTTPException(503, "the server is busy; try again in a moment", {"Retry-After": "1"})


def _too_large() -> HTTPException:
    return HTTPException(413, f"the upload is larger than the limit of {MOST_UPLOAD_BYTES / 1e6:g} MB")
