"""The path under which a proxy shows the service."""

import re

from fastapi import Request
from starlette.types import Scope

from store.settings import PREFIX

_PREFIX = re.compile(PREFIX)


def apply_prefix(scope: Scope, prefix: str) -> str:
    """Take it whether or not the proxy has removed it. Returns the path without it."""
    if not (_PREFIX.fullmatch(prefix) and (prefix := prefix.rstrip("/"))):
        return scope["path"]
    path = scope["path"]
    if f"{path}/".startswith(f"{prefix}/"):
        path = path.removeprefix(prefix) or "/"
    scope["root_path"], scope["path"] = prefix, prefix + path
    return path


def route_path(scope: Scope) -> str:
    return scope["path"].removeprefix(scope.get("root_path", ""))


def link(request: Request, path: str) -> str:
    """One of our paths, as the caller must write it."""
    return request.scope.get("root_path", "") + path
