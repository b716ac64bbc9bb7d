"""The routes under `/api/v1/ads`."""

import re
from typing import Annotated

from litestar import Response, Router, delete, get, post, put
from litestar.exceptions import HTTPException
from litestar.openapi.datastructures import ResponseSpec
from litestar.params import JSONBody, PathParameter

from redrive_services.advertisements.model import Ad, Detail, Error, ErrorBody, GivenAd, Page
from redrive_services.advertisements.stores import Store
from redrive_services.common.web import JSON, AnyRequest, refuse

_PATH = "/api/v1/ads"
_PAGE_SIZE = 20
_LONGEST_TITLE = 255
_INT64 = 2**63

# A number in a path is read as text, since the router would answer 404 to one that does not parse.
Number = Annotated[str, PathParameter(description="A whole number", schema_extra={"pattern": "^-?[0-9]+$"})]


def error_body(status: int, message: str, path: str) -> ErrorBody:
    """Builds an error's body in the original's shape."""
    return ErrorBody(Error(status, message, path, [Detail(message)]))


def _errors(causes: dict[int, str]) -> dict[int, ResponseSpec]:
    return {code: ResponseSpec(ErrorBody, generate_examples=False, description=text) for code, text in causes.items()}


@get(media_type=JSON)
async def first_page(request: AnyRequest) -> Response[Page]:
    """The first 20 advertisements, by id."""
    return await _page(request, 0)


@get("/pages/{number:str}", media_type=JSON, responses=_errors({400: "Not a page number"}))
async def page(request: AnyRequest, number: Number) -> Response[Page]:
    """One page of advertisements. Pages count from 0, and the Link header names the previous and the next."""
    return await _page(request, _not_negative(number, "page number"))


@get("/{id:str}", media_type=JSON, responses=_errors({400: "Not an id", 404: "No such advertisement"}))
async def read(request: AnyRequest, id: Number) -> Ad:
    """One advertisement."""
    number = _not_negative(id, "id")
    if ad := await _store(request).get(number):
        return ad
    raise _unknown(number)


@post(media_type=JSON, responses=_errors({400: "A bad title, or an id", 403: "The user is not known to be premium"}))
async def create(request: AnyRequest, data: JSONBody[GivenAd]) -> Response[Ad]:
    """Adds an advertisement. Only a premium user may advertise."""
    title = _title(data)
    if data.id:
        raise refuse(400, "Leave out the id: the server gives it.")
    if not await request.app.state.users():
        raise refuse(403, "You need to be a premium user to create an advertisement.")
    ad = await _store(request).add(title)
    return Response(ad, headers={"Location": f"{_PATH}/{ad.id}"})


@put(
    "/{id:str}",
    media_type=JSON,
    responses=_errors({400: "A bad title or id", 404: "No such advertisement", 409: "The version is out of date"}),
)
async def update(request: AnyRequest, id: Number, data: JSONBody[GivenAd]) -> Ad:
    """Changes the title. The body holds the id, and the `metadata.version` that was last read."""
    number, store = _whole(id, "id"), _store(request)
    if data.id != number:
        raise refuse(400, f"The body's id must be {number}, as in the path.")
    if (stored := await store.get(number)) is None:
        raise _unknown(number)
    title, version = _title(data), data.metadata.version or 0
    if version == stored.metadata.version and (ad := await store.retitle(number, title, version)):
        return ad
    raise refuse(409, "metadata.version is not the current one. Read the advertisement again, and send its version.")


@delete("/{id:str}", responses=_errors({400: "Not an id", 404: "No such advertisement"}))
async def remove(request: AnyRequest, id: Number) -> None:
    """Deletes one advertisement."""
    number = _whole(id, "id")
    if not await _store(request).delete(number):
        raise _unknown(number)


@delete(responses=_errors({400: "Something follows the path"}))
async def remove_all(request: AnyRequest) -> None:
    """Deletes every advertisement."""
    # The router drops a trailing slash, which is all that is left of a request whose id was empty.
    if request.scope["raw_path"] != _PATH.encode() or request.scope["query_string"]:
        raise refuse(400, f"The id is missing from the path. To delete every advertisement, use exactly {_PATH}.")
    await _store(request).delete_all()


def ads_routes() -> Router:
    """Returns the router for `/api/v1/ads`."""
    handlers = [first_page, page, read, create, update, remove, remove_all]
    return Router(_PATH, route_handlers=handlers, before_request=_check_accept)


async def _check_accept(request: AnyRequest) -> None:
    accept = ",".join(request.headers.getall("accept", [])).lower()
    if accept and request.method != "DELETE" and not re.search(r"\*/\*|application/(\*|json)", accept):
        raise refuse(406, "Advertisements come only as application/json. Add that to the Accept header.")


async def _page(request: AnyRequest, number: int) -> Response[Page]:
    ads = await _store(request).by_id(min(number * _PAGE_SIZE, _INT64 // 2), _PAGE_SIZE + 1)
    neighbours = (("previous", number - 1, number > 0), ("next", number + 1, len(ads) > _PAGE_SIZE))
    links = [f'<{_PATH}/pages/{other}>; rel="{relation}"' for relation, other, exists in neighbours if exists]
    return Response(Page(ads[:_PAGE_SIZE]), headers={"Link": ", ".join(links)})


def _store(request: AnyRequest) -> Store:
    store: Store = request.app.state.store
    return store


def _whole(text: str, name: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,19}", text) or not -_INT64 <= int(text) < _INT64:
        raise refuse(400, f"The {name} must be a whole number of at most 64 bits.")
    return int(text)


def _not_negative(text: str, name: str) -> int:
    if (number := _whole(text, name)) < 0:
        raise refuse(400, f"The {name} must not be negative.")
    return number


def _title(data: GivenAd) -> str:
    if data.title is None or not data.title.strip():
        raise refuse(400, "The title must not be missing or blank.")
    if len(data.title) > _LONGEST_TITLE:
        raise refuse(400, f"The title has {len(data.title)} characters, and the limit is {_LONGEST_TITLE}.")
    if "\0" in data.title:
        raise refuse(400, "The title must not hold the character U+0000.")
    return data.title


def _unknown(id: int) -> HTTPException:
    return refuse(404, f"There is no advertisement {id}.")
