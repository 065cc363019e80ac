"""What ids, names and references look like."""

import re
import uuid

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
NAME_RULE = "up to 64 letters, digits, '_', '.' and '-', starting with a letter or digit"
# How many names are searched for one like a misspelt name.
MOST_COMPARED = 1000
MAX_VERSION = 2**31 - 1


def new_id() -> str:
    return uuid.uuid4().hex


def is_name(text: str) -> bool:
    """Ids pass too. Text that fails is never sent to the database."""
    return re.fullmatch(NAME, text) is not None
