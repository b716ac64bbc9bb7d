"""The HTTP endpoints."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any, TypeVar

import msgspec
from litestar import Litestar, Router, get, post, put
from litestar.handlers import HTTPRouteHandler
from litestar.params import FromPath
from litestar.types import ASGIApp, Receive, Scope, Send

from redrive_services.common.properties import SWITCHES
from redrive_services.common.web import AnyRequest, web_app
from redrive_services.respondent_data.backend import Backend
from redrive_services.respondent_data.domain import forms
from redrive_services.respondent_data.domain.products import Filter
from redrive_services.respondent_data.domain.reading import S, Unreadable, as_uprn, as_uuid, read
from redrive_services.respondent_data.domain.refusals import BadRequest, Malformed
from redrive_services.respondent_data.web import operations
from redrive_services.respondent_data.web.errors import HANDLERS, error_body

_LARGEST_BODY = 64 * 1024
_AboutCase = TypeVar("_AboutCase", bound=forms.AddressChange | forms.Fulfilment)
_encode = msgspec.json.Encoder().encode


def _uac_and_case_routes(backend: Backend) -> list[HTTPRouteHandler]:
    @get("/uacs/{uac_hash:str}")
    async def authenticate(uac_hash: FromPath[str]) -> ASGIApp:
        return _reply(await operations.authenticate(backend, uac_hash))

    @post("/uacs/{uac_hash:str}/link")
    async def link(request: AnyRequest, uac_hash: FromPath[str]) -> ASGIApp:
        return _reply(await operations.link(backend, uac_hash, await _form(request, forms.AddressForm)))

    @get("/cases/uprn/{uprn:str}")
    async def find_case(uprn: FromPath[str]) -> ASGIApp:
        return _reply(await operations.find_case(backend, _path_value(as_uprn, uprn)))

    @post("/cases/create")
    async def create_case(request: AnyRequest) -> ASGIApp:
        return _reply(await operations.create_case(backend, await _form(request, forms.AddressForm)))

    @put("/cases/{case_id:str}/address")
    async def change_address(request: AnyRequest, case_id: FromPath[str]) -> ASGIApp:
        return _reply(await operations.change_address(backend, await _case_form(request, case_id, forms.AddressChange)))

    @post("/cases/{case_id:str}/fulfilments/sms")
    async def order_by_sms(request: AnyRequest, case_id: FromPath[str]) -> ASGIApp:
        await operations.order_by_sms(backend, await _case_form(request, case_id, forms.SmsFulfilment))
        return _reply(None)

    @post("/cases/{case_id:str}/fulfilments/post")
    async def order_by_post(request: AnyRequest, case_id: FromPath[str]) -> ASGIApp:
        await operations.order_by_post(backend, await _case_form(request, case_id, forms.PostFulfilment))
        return _reply(None)

    return [authenticate, link, find_case, create_case, change_address, order_by_sms, order_by_post]


def web_application(backend: Backend, broker_is_up: Callable[[], bool]) -> Litestar:
    """Builds the service's web application."""
    build = {"name": "rhsvc", "version": version("redrive"), **backend.settings.build}

    @get("/fulfilments")
    async def products(request: AnyRequest) -> ASGIApp:
        return _reply(backend.products.search(_filter(request)))

    @post("/surveyLaunched")
    async def launch_survey(request: AnyRequest) -> ASGIApp:
        await operations.launch_survey(backend, await _form(request, forms.SurveyLaunch))
        return _reply(None)

    @post("/webform")
    async def send_webform(request: AnyRequest) -> ASGIApp:
        await operations.send_webform(backend, await _form(request, forms.Webform))
        return _reply(None)

    @get("/info")
    async def info() -> ASGIApp:
        return _reply(build)

    @get("/health")
    async def health() -> ASGIApp:
        is_up = broker_is_up() and await backend.store_is_up()
        return _reply({"status": "UP"}) if is_up else _reply({"status": "DOWN"}, 503)

    router = Router(
        "/",
        route_handlers=[*_uac_and_case_routes(backend), products, launch_survey, send_webform, info, health],
        exception_handlers=HANDLERS,
    )
    lifespan = [lambda _: backend.in_use()]
    return web_app(
        "Respondent Data",
        [router],
        error_body=error_body,
        lifespan=lifespan,
        largest_body=_LARGEST_BODY,
        described=False,
    )


def _reply(value: object, status: int = 200) -> ASGIApp:
    """Returns a JSON response as plain ASGI, since building one of Litestar's costs more than a look-up."""
    body = b"" if value is None else _encode(value)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body, "more_body": False})

    return respond


async def _form(request: AnyRequest, kind: type[S]) -> S:
    try:
        return read(kind, await request.json())
    except Unreadable as error:
        raise Malformed(error) from None


async def _case_form(request: AnyRequest, case_id: str, kind: type[_AboutCase]) -> _AboutCase:
    case_id = _path_value(as_uuid, case_id)
    form = await _form(request, kind)
    if form.case_id != case_id:
        raise BadRequest("The path parameter caseId does not match the caseId in the request body")
    return form


def _path_value(parse: Callable[[str], str], text: str) -> str:
    try:
        return parse(text)
    except ValueError:
        raise Malformed from None


def _filter(request: AnyRequest) -> Filter:
    query: dict[str, Any] = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
    if individual := query.get("individual"):
        query["individual"] = SWITCHES.get(individual.lower(), individual)
    try:
        return read(Filter, query)
    except Unreadable:
        raise Malformed from None
