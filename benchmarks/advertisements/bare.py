"""One Starlette route that returns a constant, on uvicorn set up as `redrive run` sets it up."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

AD = b'{"id":1,"title":"Bicycle","metadata":{"createdAt":"2030-01-01T00:00:00.000Z","modifiedAt":null,"version":1}}'


async def read(request):
    return Response(AD, media_type="application/json")


if __name__ == "__main__":
    app = Starlette(routes=[Route("/api/v1/ads/{id}", read)])
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False, log_level="warning")
