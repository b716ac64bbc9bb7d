"""The original's error bodies."""

import logging
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from litestar import Response

from redrive import GuardError, Unavailable
from redrive.outbox import BadData, Contention
from redrive_services.common.web import AnyRequest
from redrive_services.respondent_data.domain.reading import Unreadable
from redrive_services.respondent_data.domain.refusals import BadRequest, Malformed, Refusal

logger = logging.getLogger("redrive.services")


def _refused(_: AnyRequest, refusal: Refusal) -> Response[object]:
    return Response(_error(refusal.code, str(refusal)), status_code=refusal.status, media_type="application/json")


def _failed(request: AnyRequest, error: Exception) -> Response[object]:
    # The log names the handler and not the path, which may hold a UAC's hash.
    logger.error("%s failed: %s", request.route_handler.handler_name, error)
    body = _error("SYSTEM_ERROR", "The request failed on the server. The cause is in its log.")
    return Response(body, status_code=500, media_type="application/json")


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
    # These are answered with 500. After a 503 the web client would repeat a POST that may have had its effect.
    **dict.fromkeys((GuardError, Unavailable, Contention, BadData, Unreadable), _failed),
}
