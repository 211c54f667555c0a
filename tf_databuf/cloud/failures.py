"""What obstore's errors mean, in words that hold no credential."""

import re

from obstore import exceptions

from tf_databuf.cloud import stores
from tf_databuf.cloud.wire import Code

_SECRET_NAME = re.compile("key|secret|token|password|sas|proxy", re.IGNORECASE)
_SHORTEST_SECRET = 6
_MAX_CAUSE = 600


class Refusal(Exception):
    def __init__(self, code: Code, cause: str) -> None:
        super().__init__(cause)
        self.code = code


def status_of(error: BaseException) -> int | None:
    """The HTTP status, which obstore gives only in its text."""
    found = re.search(r"status code: (\d{3})", str(error))
    return int(found[1]) if found else None


def code_of(error: BaseException) -> Code:
    if isinstance(error, Refusal):
        return error.code
    status = status_of(error)
    if re.search("<Code>(NoSuchBucket|ContainerNotFound)<", str(error)):
        return Code.INVALID_ARGUMENT  # NotFound would be taken for a snapshot yet to be written.
    if isinstance(error, FileNotFoundError):
        return Code.NOT_FOUND
    denied = exceptions.PermissionDeniedError | exceptions.UnauthenticatedError
    if isinstance(error, denied) or status in (401, 403):
        return Code.PERMISSION_DENIED
    if status is not None:
        return (
            Code.UNAVAILABLE if status >= 500 or status in (408, 429) else Code.FAILED_PRECONDITION
        )
    if re.search("HTTP error|request or response body", str(error)):
        return Code.UNAVAILABLE
    return Code.INVALID_ARGUMENT


def cause_of(error: BaseException, settings: str) -> str:
    """Servers echo keys and signatures, and a URL may hold a token or a password."""
    text, _, details = str(error).partition("\n\nDebug source:")
    answer = ": ".join(re.findall(r"<(?:Code|Message)>([^<\n]*)", text))
    text = re.sub(r"\?\S*|(?<=://)[^\s/]*@", "", text.partition("<")[0]) + answer
    if reason := re.search("TimedOut|ConnectionRefused|ConnectionReset|Incomplete\\w+", details):
        text += f" ({reason[0]})"
    options, environment = stores.variables_of(settings)
    for name, value in (*options.items(), *environment.items()):
        is_secret = _SECRET_NAME.search(name) and name.lower() != "no_proxy"
        if is_secret and len(str(value)) >= _SHORTEST_SECRET:
            text = text.replace(str(value), "***")
    return " ".join(text.split())[:_MAX_CAUSE]
