"""Why a request is turned down. The client sees the text."""


class Refusal(Exception):
    status: int
    code: str


class Malformed(Refusal):
    status, code = 400, "VALIDATION_FAILED"

    def __init__(self, cause: object = None) -> None:
        super().__init__("Provided json is incorrect." + (f" Caused by: {cause}" if cause else ""))


class BadRequest(Refusal):
    status, code = 400, "BAD_REQUEST"


class NotFound(Refusal):
    status, code = 404, "RESOURCE_NOT_FOUND"


class TooMany(Refusal):
    status, code = 429, "TOO_MANY_REQUESTS"
