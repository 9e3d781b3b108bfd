"""What stands between the socket and Streamlit: without the token, no request gets through."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_HEADERS = {
    # Whatever a page holds, the browser fetches nothing from anywhere else.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}
_REFUSAL = "Open the whole address that `expcompile ui` printed.\nIts token is new at each start.\n"


class TokenGate:
    """The token is the first part of every path. A cookie would also go to every other port of localhost."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "lifespan" or self._admits(scope):
            await self.app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)
        elif "/_stcore/" in scope["path"] and Headers(scope=scope).get("sec-fetch-site") == "same-origin":
            # A tab from before a restart. Streamlit would blame a 403 on CORS, and shows only an answer in JSON.
            await JSONResponse(_REFUSAL, 410)(scope, receive, send)
        else:
            await PlainTextResponse(_REFUSAL, 403)(scope, receive, send)

    def _admits(self, scope: Scope) -> bool:
        given = scope["path"].removeprefix("/").partition("/")[0]
        headers = Headers(scope=scope)
        # Streamlit would judge another origin by asking a public service for this machine's address.
        is_own_page = headers.get("origin") in (None, f"http://{headers.get('host')}")
        return secrets.compare_digest(given.encode(errors="replace"), self.token) and is_own_page
