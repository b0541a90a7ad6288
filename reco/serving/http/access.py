"""Who may ask: the holder of the token or, where there is none, programs on this machine."""

import hashlib
import hmac
import re
from dataclasses import dataclass

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

# A browser cannot add the token when it opens a page, nor can many a load balancer's probe.
_OPEN = ("/docs", "/openapi.json", "/health")
_LOOPBACK = re.compile(rb"localhost|127(\.\d{1,3}){3}|\[::1\]")


@dataclass(frozen=True)
class Access:
    """Middleware. It sets the scope's "is_trusted", by which an open route tells less."""

    app: ASGIApp
    token: str
    host: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, answer = dict(scope["headers"]), self.app
        scope["is_trusted"] = not self.token or self._has_token(headers.get(b"authorization", b""))
        if not (scope["is_trusted"] or scope["path"] in _OPEN):
            detail = "Send the server's RECO_TOKEN in the header `Authorization: Bearer TOKEN`."
            answer = JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        elif not (self.token or self._is_local(headers.get(b"host", b"localhost"))):
            detail = (
                "Without a token, the Host header must name this machine, as localhost or "
                "127.0.0.1 does. To be reached by another name, start with RECO_TOKEN set."
            )
            answer = JSONResponse({"detail": detail}, 403)
        await answer(scope, receive, send)

    def _has_token(self, authorization: bytes) -> bool:
        """Digests are compared, so that the time shows nothing of the token's length either."""
        scheme, _, given = authorization.partition(b" ")
        digests = (hashlib.sha256(each).digest() for each in (given.strip(), self.token.encode()))
        return hmac.compare_digest(*digests) and scheme.lower() == b"bearer"

    def _is_local(self, host: bytes) -> bool:
        """A web page can point its own name at 127.0.0.1, but its requests still bear that name."""
        name = re.sub(rb":\d*\Z", b"", host.lower())
        return bool(_LOOPBACK.fullmatch(name)) or name == self.host.lower().encode()
