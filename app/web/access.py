"""Who may call what.

With keys, every request but the probes and the API's description needs one. Without keys the
service listens on loopback only, and refuses what a web page of another site could send to it.
"""

import base64
import hashlib
import hmac
import ipaddress
import re
from functools import lru_cache

from store.problems import Failure, problem

Headers = dict[bytes, bytes]

PROBES = re.compile(r"(/v2)?/health/(live|ready)")
PUBLIC = re.compile(r"/docs|/openapi\.json|/static/[^/]+")
# Asking for an answer, and reading what is needed to ask. All else is an admin's.
PREDICT_SCOPE = re.compile(
    r"POST /v1/models/[^/]+/(predict|curve|prices|doses)|POST /v1/policies/[^/]+/decide"
    r"|GET /v1/(models|policies)/[^/]+|GET /v1/estimators|GET /metrics|(GET|POST) /v2(/.*)?"
)


class Access:
    def __init__(self, keys: dict[str, str]) -> None:
        # Digests have one length, so comparing them tells nothing of a key's.
        self._scopes = [(_digest(key.encode()), scope) for key, scope in keys.items()]

    def check(self, method: str, path: str, headers: Headers) -> None:
        if not self._scopes:
            _check_local(headers)
        elif not PUBLIC.fullmatch(path):
            method = "GET" if method == "HEAD" else method
            scope = self._scope(_presented(method, headers))
            if scope is None:
                detail = "Send a valid API key as `Authorization: Bearer KEY`."
                raise Failure(problem(401, "unauthorized", detail))
            if scope != "admin" and not PREDICT_SCOPE.fullmatch(f"{method} {path}"):
                detail = "This route needs a key with the admin scope."
                raise Failure(problem(403, "forbidden", detail))

    def _scope(self, key: bytes) -> str | None:
        digest = _digest(key)
        matches = [scope for known, scope in self._scopes if hmac.compare_digest(known, digest)]
        return matches[0] if matches else None


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _presented(method: str, headers: Headers) -> bytes:
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    # A browser asks for the key as a password, for the pages. It then sends it unasked, even for
    # another site's form, so it is good for reading only.
    if scheme.lower() == b"basic" and method == "GET":
        try:
            user, _, password = base64.b64decode(credentials).partition(b":")
        except ValueError:
            return b""
        return password or user
    return b""


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_local(headers: Headers) -> None:
    host = headers.get(b"host", b"localhost").decode("latin-1")
    name, _, port = host.rpartition(":")
    if not is_loopback(name if port.isdigit() else host):
        detail = f"Without CATE_API_KEYS the service answers only as localhost, not as {host!r}."
        raise Failure(problem(403, "foreign_host", detail))
    origin = headers.get(b"origin")
    if origin is not None and origin.decode("latin-1").partition("://")[2] != host:
        detail = "Without CATE_API_KEYS the service refuses requests from pages of other origins."
        raise Failure(problem(403, "foreign_origin", detail))
