"""A Litestar app that limits what it reads, says what is wrong with a request, and never shows internal text."""

import codecs
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import msgspec
from litestar import Litestar, Request, Response, get
from litestar.connection import ASGIConnection
from litestar.exceptions import HTTPException, InternalServerException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.types import ControllerRouterHandler

from redrive import ConfigError, Unavailable

logger = logging.getLogger("redrive.services")

LARGEST_BODY = 2**20
JSON = "application/json;charset=UTF-8"

AnyRequest = Request[Any, Any, Any]
# Builds an error's body from its status, its message and the request's path.
ErrorBody = Callable[[int, str, str], object]


def refuse(status: int, message: str) -> HTTPException:
    """Returns an HTTP error for the caller to raise. The client sees `message`."""
    return HTTPException(detail=message, status_code=status)


class _JsonRequest(AnyRequest):
    async def body(self) -> bytes:
        try:
            return await super().body()
        except InternalServerException:  # Litestar raises this when the client has hung up.
            raise refuse(400, "The body ended early.") from None

    async def json(self) -> Any:
        media_type = self.content_type[0].lower()
        if media_type != "application/json" and not media_type.endswith("+json"):
            raise refuse(415, "Send the body as JSON, with the header Content-Type: application/json.")
        try:
            return msgspec.json.decode((await self.body()).removeprefix(codecs.BOM_UTF8))
        except UnicodeDecodeError:
            raise refuse(400, "The body is not UTF-8.") from None
        except RecursionError:
            raise refuse(400, "The body is nested too deeply.") from None
        except msgspec.DecodeError as error:
            raise refuse(
                400, f"The body is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}."
            ) from None


class _Web(Litestar):
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            await self._run_lifespan(receive, send)
        else:
            # The server still sees HEAD in its own scope, and so leaves the body out.
            scope = scope | {"method": "GET"} if scope.get("method") == "HEAD" else scope
            await super().__call__(scope, receive, send)

    async def _run_lifespan(self, receive: Any, send: Any) -> None:
        """Reports a `ConfigError` at start-up as its text, where Litestar would give a traceback."""
        await receive()
        try:
            async with self.lifespan():
                await send({"type": "lifespan.startup.complete"})
                await receive()
        except* ConfigError as errors:
            await send({"type": "lifespan.startup.failed", "message": str(errors.exceptions[0])})
            raise errors.exceptions[0] from None  # `redrive run` then exits as it does for any bad setting.
        else:
            await send({"type": "lifespan.shutdown.complete"})


async def _refuse_other_sites(request: ASGIConnection[Any, Any, Any, Any], _: object) -> None:
    """Refuses a change that a browser asks for on behalf of another site's page. Other clients send neither header."""
    if request.scope.get("method") == "GET":
        return
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        allowed = site in ("same-origin", "none")
    else:
        # Browsers send Sec-Fetch-Site only over HTTPS and to loopback.
        origin = headers.get("origin")
        allowed = origin is None or origin.partition("://")[2].lower() == request.url.netloc.lower()
    if not allowed:
        raise refuse(403, "A page on another site may not change anything here.")


@get("/openapi.json", include_in_schema=False)
async def _openapi(request: AnyRequest) -> dict[str, Any]:
    return request.app.openapi_schema.to_schema()


def web_app(
    title: str,
    routes: Sequence[ControllerRouterHandler],
    *,
    error_body: ErrorBody,
    lifespan: Sequence[Callable[[Litestar], AbstractAsyncContextManager[Any]]] = (),
    largest_body: int = LARGEST_BODY,
    described: bool = True,
) -> Litestar:
    """Builds a service's web application, which answers `Unavailable` with 503.

    Every GET route answers HEAD too, and every other route refuses a page on another site. If `described`, the
    application serves its own description at `/openapi.json`.
    """

    def answer(request: AnyRequest, error: Exception) -> Response[bytes]:
        status, message = _explain(error, largest_body)
        body = msgspec.json.encode(error_body(status, message, request.scope["path"]))
        headers = error.headers if isinstance(error, HTTPException) else None
        return Response(body, status_code=status, media_type=JSON, headers=headers)

    # The other plugins are pages that load scripts from the internet.
    openapi = OpenAPIConfig(title, "1", render_plugins=[JsonRenderPlugin()], use_handler_docstrings=True)
    return _Web(
        [*routes, _openapi] if described else routes,
        lifespan=list(lifespan),
        guards=[_refuse_other_sites],
        request_class=_JsonRequest,
        request_max_body_size=largest_body,
        exception_handlers={Exception: answer},
        openapi_config=openapi if described else None,
        logging_config=None,
        debug=False,
    )


def _explain(error: Exception, largest_body: int) -> tuple[int, str]:
    if isinstance(error, HTTPException) and error.status_code != 500:
        if error.status_code == 413:
            return 413, f"The body is over the limit of {largest_body} bytes."
        if isinstance(error.__cause__, msgspec.ValidationError):
            return error.status_code, _describe_invalid(error.__cause__)
        return error.status_code, error.detail
    if isinstance(error, Unavailable):
        logger.warning("A request was answered with 503: %s", error)
        return 503, "The service cannot reach something that it depends on. Try again shortly."
    logger.error("A request failed", exc_info=error)
    return 500, "The request failed on the server. The cause is in its log."


def _describe_invalid(fault: msgspec.ValidationError) -> str:
    """Describes a validation error.

    Litestar's own text will not do: it calls the body "data", and cuts that out of names such as "metadata.version".
    """
    problem, _, place = str(fault).partition(" - at `$.")
    if problem.endswith("`data`") and not place:
        return "The request needs a JSON body."
    name = place.removesuffix("`").removeprefix("data.")
    return f"{'body' if name == 'data' else name}: {problem}".removeprefix(": ")
