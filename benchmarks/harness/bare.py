"""Starlette routes that return constants, on uvicorn as `redrive run` sets it up.

`python -m benchmarks.harness.bare ROUTES PORT`, where ROUTES is JSON such as `{"GET /path": [200, "the body"]}`.
"""

import json
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


def constant(request_line, status, text):
    async def answer(request):
        return Response(body, status, media_type="application/json")

    (method, path), body = request_line.split(), text.encode()
    return Route(path, answer, methods=[method])


if __name__ == "__main__":
    routes = [constant(request_line, *answer) for request_line, answer in json.loads(sys.argv[1]).items()]
    uvicorn.run(
        Starlette(routes=routes), host="127.0.0.1", port=int(sys.argv[2]), access_log=False, log_level="warning"
    )
