"""Starlette routes that return constants: `python -m benchmarks.harness.bare ROUTE BODY PORT` serves one."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


def constant(path, body, status=200, method="GET"):
    async def answer(request):
        return Response(body, status, media_type="application/json")

    return Route(path, answer, methods=[method])


def serve(routes, port):
    """On uvicorn, set up as `redrive run` sets it up."""
    uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=port, access_log=False, log_level="warning")


if __name__ == "__main__":
    route, text, port = sys.argv[1:]
    serve([constant(route, text.encode())], int(port))
