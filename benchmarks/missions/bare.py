"""Starlette routes that return constants: as many missions as the store holds, one mission, and MapBox's directions."""

import json
import sys

from benchmarks.harness.bare import constant, serve
from benchmarks.missions.records import POINTS, mission
from redrive_services.missions.model import encode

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
    serve(routes, port)
