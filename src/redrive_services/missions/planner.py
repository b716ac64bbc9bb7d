"""A mission's steps, from MapBox Directions."""

import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal
from typing import Annotated

import aiohttp
import msgspec
from yarl import URL

from redrive import BadMessage, Guard, GuardError, Rate, Unavailable
from redrive_services.common.replies import read_reply
from redrive_services.missions.model import Point, Step
from redrive_services.missions.settings import MapBox

_QUERY = {"geometries": "polyline6", "overview": "full", "steps": "true"}
_LARGEST_REPLY = 32 * 2**20
_RATE_PERIOD = 60

_Degrees = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]


class _Maneuver(msgspec.Struct):
    location: tuple[_Degrees, _Degrees]
    type: str | None = None


class _LegStep(msgspec.Struct):
    maneuver: _Maneuver


class _Leg(msgspec.Struct):
    steps: list[_LegStep] | None = None


class _Route(msgspec.Struct):
    legs: list[_Leg] | None = None


class _Directions(msgspec.Struct):
    routes: list[_Route] | None = None


class Planner:
    """The route planner. With no `mapbox`, a trip's steps are just its three points."""

    def __init__(self, mapbox: MapBox | None) -> None:
        self._mapbox = mapbox
        rate = Rate(mapbox.calls_a_minute, per=_RATE_PERIOD) if mapbox else None
        self._guarded = Guard("mapbox", timeout=30, rate=rate)(self._routes)
        # Trips with no driving route are remembered. If `driving` were asked again whenever the rate limit refused
        # `cycling`, it could take every free call.
        self._undrivable: deque[str] = deque(maxlen=1000)

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """Keeps the HTTP session open for the block."""
        limits = aiohttp.ClientTimeout(sock_connect=10, sock_read=10)
        async with aiohttp.ClientSession(timeout=limits, cookie_jar=aiohttp.DummyCookieJar()) as self._session:
            yield

    async def steps(self, trip: Sequence[Point]) -> list[Step]:
        """Returns the steps of a trip by car, or else by bicycle, or else its own three points."""
        path = ";".join(",".join(map(_spell, point)) for point in trip)
        if self._mapbox and (route := await self._best_route(self._mapbox, path)):
            return _steps_along(route)
        return [_step(*point, arrival=number) for number, point in enumerate(trip)]

    async def _best_route(self, mapbox: MapBox, path: str) -> _Route | None:
        if path not in self._undrivable:
            if routes := await self._ask(mapbox, "driving", path):
                return routes[0]
            self._undrivable.append(path)
        routes = await self._ask(mapbox, "cycling", path)
        with suppress(ValueError):
            self._undrivable.remove(path)
        return routes[0] if routes else None

    async def _ask(self, mapbox: MapBox, profile: str, path: str) -> list[_Route] | None:
        try:
            return await self._guarded(mapbox, profile, path)
        except GuardError as failure:
            # A guard withholds its cause's text, but ours is safe, and tells the operator what to mend.
            if isinstance(failure.__cause__, Unavailable):
                raise failure.__cause__ from None
            raise

    async def _routes(self, mapbox: MapBox, profile: str, path: str) -> list[_Route] | None:
        # The client's errors quote the URL, which holds the token and people's whereabouts, so none is passed on.
        url = URL(f"{mapbox.url}/directions/v5/mapbox/{profile}/{path}", encoded=True)
        try:
            query = {"access_token": mapbox.token, **_QUERY}
            async with self._session.get(url, params=query, allow_redirects=False) as reply:
                _check_status(reply)
                body = await read_reply(reply, _LARGEST_REPLY)
            directions = msgspec.json.decode(body, type=_Directions | None) if body.strip() else None
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"MapBox did not answer: {type(error).__name__}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Unavailable("MapBox's reply is not directions. Check mapbox.url.") from None
        return directions.routes if directions else None


def _check_status(reply: aiohttp.ClientResponse) -> None:
    if reply.status in (413, 422):
        raise BadMessage(f"MapBox answered {reply.status}: it cannot route between these coordinates.")
    if reply.status == 429:
        reset = reply.headers.get("X-Rate-Limit-Reset", "")
        wait = min(float(reset) - time.time(), _RATE_PERIOD) if reset.isdecimal() else 0
        raise Unavailable("MapBox answered 429. Lower mapbox.rate.limit.", retry_after=wait)
    if not 200 <= reply.status < 300:
        advice = " Check mapbox.token." if reply.status in (401, 403) else ""
        raise Unavailable(f"MapBox answered {reply.status}.{advice}")


def _steps_along(route: _Route) -> list[Step]:
    steps, arrivals = [], 0
    for maneuver in (step.maneuver for leg in route.legs or () for step in leg.steps or ()):
        arrives = (maneuver.type or "").lower() == "arrive"
        arrivals += arrives
        steps.append(_step(*maneuver.location, arrival=arrivals if arrives else 0))
    return steps


def _step(lon: float | Decimal, lat: float | Decimal, arrival: int) -> Step:
    return Step(_four_places(lat), _four_places(lon), way_point=arrival == 1, destination=arrival > 1)


def _four_places(number: float | Decimal) -> float:
    return float(Decimal(repr(float(number))).quantize(Decimal("0.0001"), ROUND_HALF_UP))


def _spell(number: Decimal) -> str:
    return f"{number.quantize(Decimal('0.000001'), ROUND_HALF_EVEN).normalize():f}"
