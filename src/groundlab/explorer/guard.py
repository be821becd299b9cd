"""Close the routes of Gradio's that the explorer does not use, and keep other web sites out."""

import re
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Downloads are made in the browser, so no file is ever served.
_CLOSED = re.compile(r"/(gradio_api/)?(file[=/]|proxy=|stream/|deep_link|process_recording|(undo-)?vibe-|dev/)")
_OWN_ORIGIN_ONLY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
_MAX_REQUEST = 2**20


class Guard:
    def __init__(self, app: ASGIApp, hosts: Collection[str] | None) -> None:
        """With no password, only `hosts` may be asked for: any site can point its own name at this machine."""
        self.app, self.hosts = app, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _OWN_ORIGIN_ONLY
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, with_policy)

    def _refusal(self, request: Request) -> PlainTextResponse | None:
        path, headers = request.scope["path"], request.headers
        if self.hosts is not None and request.url.hostname not in self.hosts:
            return PlainTextResponse("Open the explorer at 127.0.0.1, or give it a password.", 403)
        if request.method == "POST" and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return PlainTextResponse("Other sites may not use the explorer.", 403)
        if _CLOSED.match(path):
            return PlainTextResponse("The explorer serves no files.", 403)
        is_large = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MAX_REQUEST
        if is_large and not path.endswith("/upload"):
            return PlainTextResponse("This request is over the limit of 1 MB.", 413)
        return None
