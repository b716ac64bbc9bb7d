"""Starlette routes that return constants: as many missions as the store holds, one mission, and MapBox's directions."""

import json
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.missions.records import POINTS, mission
from redrive_services.missions.model import encode


def constant(path, body, status=200, method="GET"):
    async def answer(request):
        return Response(body, status, media_type="application/json")

    return Route(path, answer, methods=[method])


if __name__ == "__main__":
    count, port = map(int, sys.argv[1:])
    steps = [{"maneuver": {"type": "turn", "location": point}} for point in POINTS]
    routes = [
        constant("/api/missions/responders/{id}", encode(mission(0))),
        constant("/api/missions", encode([mission(number) for number in range(count)])),
        constant("/api/missions/clear", b"", 204, "POST"),
        constant("/health", b'{"status":"UP"}'),
        constant("/directions/{rest:path}", json.dumps({"routes": [{"legs": [{"steps": steps}]}]})),
    ]
    uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=port, access_log=False, log_level="warning")
