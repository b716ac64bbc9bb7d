"""The original's error bodies."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from litestar import Response

from redrive import GuardError, Unavailable
from redrive.outbox import BadData, Contention
from redrive_services.common.web import AnyRequest
from redrive_services.respondent_data.backend import STORE_GUARD
from redrive_services.respondent_data.domain.reading import Unreadable
from redrive_services.respondent_data.domain.refusals import BadRequest, Malformed, Refusal

logger = logging.getLogger("redrive.services")


class OrderInDoubt(Exception):
    """The write of an order failed, but may have been committed.

    It is answered with 500 even in an outage. After a 503 the web client would place the order again.
    """


def _refused(_: AnyRequest, refusal: Refusal) -> Response[object]:
    return Response(_error(refusal.code, str(refusal)), status_code=refusal.status, media_type="application/json")


def _failed(request: AnyRequest, error: Exception) -> Response[object]:
    # The log names the handler and not the path, which may hold a UAC's hash.
    logger.error("%s failed: %s", request.route_handler.handler_name, error)
    if _is_store_outage(error):
        status, message = 503, "The service cannot reach its store. Try again shortly."
    else:
        status, message = 500, "The request failed on the server. The cause is in its log."
    return Response(_error("SYSTEM_ERROR", message), status_code=status, media_type="application/json")


def _is_store_outage(error: Exception) -> bool:
    if isinstance(error, GuardError):
        return error.guard == STORE_GUARD and isinstance(error.__cause__, Unavailable)
    return isinstance(error, Unavailable)


def _error(code: str, message: str) -> object:
    return {"error": {"code": code, "timestamp": datetime.now().strftime("%Y%m%d%H%M%S%f")[:-3], "message": message}}


def error_body(status: int, message: str, path: str) -> object:
    """Builds the body of an error that no operation raised, such as an unknown path."""
    if status == 404:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        return {"timestamp": now, "status": 404, "error": HTTPStatus.NOT_FOUND.phrase, "message": "", "path": path}
    if status == 400:
        return _error(Malformed.code, str(Malformed(message)))
    return _error("SYSTEM_ERROR" if status >= 500 else BadRequest.code, message)


HANDLERS: dict[Any, Any] = {
    Refusal: _refused,
    **dict.fromkeys((GuardError, Unavailable, Contention, BadData, Unreadable, OrderInDoubt), _failed),
}
