"""Database URLs, whose secrets must reach no file and no message."""

import re
from typing import Any
from urllib.parse import unquote, unquote_plus

_URL = re.compile(r"[A-Za-z][\w+]+://")
# Up to the last @, since people do not escape one within a password.
_PASSWORD = re.compile(r"(?s)(?<=://)([^:/@]*(?:@[^:/]*)?):(.*)@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&])[^=&]*(?:pass|pwd|secret|token|odbc_connect)[^=&]*=([^&]*)"
)


def is_url(source: Any) -> bool:
    """Whether a source is a URL such as ``postgresql://user@host/shop``."""
    return isinstance(source, str) and bool(_URL.match(source))


def without_secrets(url: str) -> str:
    """The URL as configs and checkpoints hold it."""
    url = _PASSWORD.sub(r"\1@", _SECRET_PARAMETER.sub(r"\1", url), 1)
    return re.sub(r"(?<=[?&])&+|[?&]+$", "", url)


def scrubbed(message: str, url: str) -> str:
    """A driver's message, without any secret of the URL or any piece of one."""
    found = [
        match[2] for pattern in (_PASSWORD, _SECRET_PARAMETER) for match in pattern.finditer(url)
    ]
    found += [decode(secret) for secret in found for decode in (unquote, unquote_plus)]
    found += [piece for secret in found for piece in re.split("[@/:?]", secret) if len(piece) > 2]
    for secret in sorted(filter(None, found), key=len, reverse=True):
        message = message.replace(secret, "***")
    return message
