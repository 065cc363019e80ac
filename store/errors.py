"""What the store refuses, beside the engine's errors."""

import errno
import os

from engine.core.errors import InputError, LimitError


class NotFound(InputError):
    def __init__(self, message: str) -> None:
        super().__init__("not_found", message)


class Conflict(InputError):
    """The request is sound, but the present state forbids it."""


class TooLarge(LimitError):
    """A body or file is past a limit on its size."""


class ServerError(Exception):
    """The caller is not at fault."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Unavailable(ServerError):
    """A server that we depend on is away, or we are too busy. The same request may work later."""


class Broken(ServerError):
    """It stays so until the operator acts."""


class Damaged(Broken):
    def __init__(self, folder: str, name: str, state: str = "damaged") -> None:
        super().__init__(
            "stored_file_damaged",
            f"The service's stored file {folder}/{name} is {state}. Its operator can restore it "
            "from a backup; or upload or fit it again.",
        )


class SetupError(Exception):
    """The service cannot start as configured."""


def is_disk_full(error: BaseException) -> bool:
    # Libraries written in Rust or C++ keep the system's text but drop its number.
    text = str(error)
    return any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
