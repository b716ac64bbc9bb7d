"""Missions of a usual size, and stores that hold them."""

import asyncio
import json

from redrive import ServiceOptions
from redrive_services.common.properties import Properties
from redrive_services.missions.model import parse_stored
from redrive_services.missions.settings import read_settings
from redrive_services.missions.stores import open_store

POINTS = [(round(-77.9 + number / 1000, 4), round(34.1 + number / 1000, 4)) for number in range(22)]
_AT_ONCE = 500


def command(number):
    return {
        "incidentId": f"incident-{number}",
        "responderId": str(number),
        **dict.fromkeys(("responderStartLat", "incidentLat", "destinationLat"), 34.28847),
        **dict.fromkeys(("responderStartLong", "incidentLong", "destinationLong"), -77.99952),
    }


def location(number):
    ids = {"incidentId": f"incident-{number}", "responderId": str(number), "missionId": "any"}
    return ids | {"status": "MOVING", "lat": 34.2, "lon": -77.9, "human": False, "continue": True}


def mission(number):
    steps = [{"lat": lat, "lon": lon} for lon, lat in POINTS]
    return parse_stored(json.dumps(command(number) | {"id": f"{number:036}", "steps": steps}))


def opened(url):
    return open_store(read_settings(Properties({"MAPBOX_OFFLINE": "true"}), ServiceOptions(store=url)).store)


def stock(url, rows):
    async def fill():
        async with opened(url) as store:
            await store.clear()
            for start in range(1, rows + 1, _AT_ONCE):
                await asyncio.gather(*(store.put(mission(n)) for n in range(start, min(start + _AT_ONCE, rows + 1))))

    asyncio.run(fill())


def occurrences(text, url):
    """In all the stored missions."""

    async def count():
        async with opened(url) as store:
            return sum([document.count(text) async for page in store.pages() for document in page])

    return asyncio.run(count())
