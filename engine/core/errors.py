"""What the engine tells a user: refusals and warnings."""

from typing import Any

Notice = dict[str, Any]


class InputError(Exception):
    """The data, spec or request is at fault. The message names the cause and the remedy."""

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.details = details

    def __str__(self) -> str:
        return self.message


class LimitError(InputError):
    """The input is past a stated limit."""


def notice(code: str, message: str, **details: Any) -> Notice:
    """A warning that travels with a result. Details must be plain JSON values."""
    return {"code": code, "message": message, **details}
