"""One Starlette route that returns a constant case, on uvicorn set up as `redrive run` sets it up."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

CASE = b'{"addressLine1":"12 Example Street"}'.ljust(330)


async def find(request):
    return Response(CASE, media_type="application/json")


if __name__ == "__main__":
    app = Starlette(routes=[Route("/cases/uprn/{uprn}", find)])
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False, log_level="warning")
