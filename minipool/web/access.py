"""Who may see the dashboard: whoever has its token, and calls it by a loopback name."""

import os
import re
import secrets
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from minipool.errors import MinipoolError

# Any port, since an ssh tunnel may have another. A name that DNS can point here is refused.
_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_TOKEN = re.compile(r"[A-Za-z0-9_-]{16,256}")
_MAX_TOKEN_FILE_BYTES = 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def new_token() -> str:
    return secrets.token_urlsafe(24)


def stored_token(path: Path) -> str:
    """The token in a file, made if need be. It is bare, as Prometheus's `credentials_file` is."""
    if not path.exists():
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            print(new_token(), file=file)
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        token = file.read(_MAX_TOKEN_FILE_BYTES).strip()
        shared = os.fstat(file.fileno()).st_mode & 0o006
    if not _TOKEN.fullmatch(token):
        raise MinipoolError(
            f"{path} must hold a token of 16 to 256 letters, digits, - and _. "
            "Name a file that does not exist to have one made."
        )
    if shared:
        raise MinipoolError(f"Every user can open {path}. Run: chmod o-rw {path}")
    return token


class TokenCheck:
    """Checks the token and the Host before every route, and adds protective headers."""

    def __init__(self, app: ASGIApp, token: str, cookie: str) -> None:
        self._app, self._token, self._cookie = app, token, cookie

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._intercept(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _intercept(self, request: Request) -> Response | None:
        if not _HOST.fullmatch(request.headers.get("host", "")):
            return PlainTextResponse("Open the dashboard as 127.0.0.1 or localhost.\n", 400)
        if self._is_token(request.query_params.get("token", "")):
            return None if request.url.path == "/metrics" else self._trade_for_cookie(request)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self._is_token(bearer.strip()):
            return None
        if self._is_token(request.cookies.get(self._cookie, "")):
            return None
        text = "This needs a token. Open the address that `minipool web` printed.\n"
        return PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})

    def _trade_for_cookie(self, request: Request) -> Response:
        """Redirects with the token in a cookie, so that it leaves the address bar."""
        response = RedirectResponse(request.url.remove_query_params("token"), 303)
        response.set_cookie(self._cookie, self._token, httponly=True, samesite="lax")
        return response

    def _is_token(self, offered: str) -> bool:
        return secrets.compare_digest(offered.encode(), self._token.encode())
