"""Why a request is turned down. The client sees the text."""


class Refusal(Exception):
    """The base class of errors that are answered with their own status and code."""

    status: int
    code: str


class Malformed(Refusal):
    """The request's JSON or path does not parse, or a field is not valid."""

    status, code = 400, "VALIDATION_FAILED"

    def __init__(self, cause: object = None) -> None:
        super().__init__("Provided json is incorrect." + (f" Caused by: {cause}" if cause else ""))


class BadRequest(Refusal):
    """The request is well formed, but breaks one of the service's rules."""

    status, code = 400, "BAD_REQUEST"


class NotFound(Refusal):
    """There is no such case or UAC."""

    status, code = 404, "RESOURCE_NOT_FOUND"


class TooMany(Refusal):
    """The rate limiter refused the request."""

    status, code = 429, "TOO_MANY_REQUESTS"
