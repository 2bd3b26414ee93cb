"""Telling, from a reply that holds no answer, whether to wait, to ask in another way, or to give up."""

import re

from gela_agent.chat.endpoint import LARGEST_REPLY_BYTES, Endpoint, Reply
from gela_core import InputError, PolicyFault

_BAD_REQUEST = (400, 413, 415, 422)
_BUSY = (408, 409, 429)
_NOT_IMPLEMENTED = 501
_TELLING_CHARACTERS = 4000  # a longer error only goes on to quote the request
_UNSUPPORTED = re.compile(r"unsupported|(?:not|n't) (?:currently )?support|missing data required|not compiled for")
_ABOUT_PICTURES = re.compile(r"image|multi-?modal|mmproj|\bvision")
_ADVICE = {
    401: "Check the key in the variable that --key-variable names.",
    402: "Check the account's credit.",
    403: "Check that the key in the variable that --key-variable names may use this model.",
    404: "Check the model's name, and that --endpoint ends in /v1.",
    405: "Check --endpoint.",
    429: "Check the account's credit.",
    _NOT_IMPLEMENTED: "Check --endpoint.",
}
_NO_KEY = "No key was sent. Name the variable that holds this service's key with --key-variable."
_NO_FRAMES = "If the model reads only text, leave the pictures out with --no-frames."
_OTHER_ADVICE = (
    "If the prompt is too long, give the server a larger context, or shorten --prompt. Else change --request."
)


class Passing(Exception):
    """A fault that waiting may cure."""

    def __init__(self, cause: str, retry_after: str = "") -> None:
        self.cause, self.retry_after = cause, retry_after


class Doubtful(Passing):
    """A fault that may pass, but that a wrong endpoint gives too. `lasting` is the error if it does not pass."""

    def __init__(self, cause: str, lasting: Exception) -> None:
        super().__init__(cause)
        self.lasting = lasting


class BadRequest(InputError):
    """The server objects to something in the request. `reason` is what it said, in lower case."""

    reason = ""


def unreachable(endpoint: Endpoint, cause: str) -> Doubtful:
    lasting = PolicyFault(f"{endpoint.address}: {cause}. Check --endpoint, and that the server runs.")
    return Doubtful(f"{cause}.", lasting)


def no_completion(endpoint: Endpoint, reply: Reply) -> Exception:
    """Return the fault for a reply that claims success."""
    if not reply.is_whole:
        return PolicyFault(
            f"{endpoint.address} sent a reply of over {LARGEST_REPLY_BYTES:,} bytes. Check --endpoint, or set a lower "
            "`max_tokens` with --request."
        )
    sent = f"sent no chat completion, but {endpoint.shown(reply.text)!r}."
    return Doubtful(f"It {sent}", PolicyFault(f"{endpoint.address} {sent} Check --endpoint."))


def refusal(endpoint: Endpoint, status: int, reply: Reply, has_frame: bool) -> Exception:
    """Return the fault for an error's status."""
    if 300 <= status < 400:
        target = endpoint.shown(reply.headers.get("location", ""))
        return InputError(
            f"{endpoint.address} redirects to {target!r}, where nothing was sent. If you trust that server, give it as "
            "--endpoint."
        )
    said = f"It said {status}: {endpoint.shown(reply.text)!r}."
    refuses = f"{endpoint.address} refuses the request. {said}"
    reason = reply.text[:_TELLING_CHARACTERS].lower().lstrip()
    is_page = reason.startswith("<")
    # llama.cpp and Ollama give status 500 for what a model cannot do.
    is_unsupported = status == 500 and not is_page and bool(_UNSUPPORTED.search(reason))
    may_pass = status in _BUSY or (status >= 500 and status != _NOT_IMPLEMENTED and not is_unsupported)
    if may_pass and "insufficient_quota" not in reason:
        return Passing(said, reply.headers.get("retry-after", ""))
    if has_frame and _ABOUT_PICTURES.search(reason) and not is_page and status not in (401, 402, 403):
        advice = _NO_FRAMES
    elif status in (401, 403) and not endpoint.has_key:
        advice = _NO_KEY
    else:
        advice = _ADVICE.get(status, f"{_OTHER_ADVICE} {_NO_FRAMES}" if has_frame else _OTHER_ADVICE)
    if is_page:  # from something in front of the server
        return Doubtful(said, InputError(f"{refuses} {advice}"))
    error = BadRequest(f"{refuses} {advice}")
    if status in _BAD_REQUEST or is_unsupported:
        error.reason = reason
    return error
