"""Health checks in MicroProfile's format."""

from litestar import Response, get
from litestar.handlers import HTTPRouteHandler

from redrive import App
from redrive_services.common.web import AnyRequest

_CHECKS = {"/health": ("readiness", "liveness"), "/health/live": ("liveness",), "/health/ready": ("readiness",)}


def health_route(app: App, channels: list[str]) -> HTTPRouteHandler:
    """Returns the handler of the three health paths."""

    @get(list(_CHECKS))
    async def health(request: AnyRequest) -> Response[dict[str, object]]:
        """Reports liveness and readiness. A paused partition is not a fault, since a restart would not help it."""
        runtime = app.runtime
        is_up = {
            "liveness": runtime is not None and not runtime.not_live(),
            "readiness": runtime is not None and runtime.broker_reachable(),
        }
        names = _CHECKS[request.scope["path_template"]]
        checks = [_check(name, is_up[name], channels) for name in names]
        up = all(is_up[name] for name in names)
        return Response({"status": _status(up), "checks": checks}, status_code=200 if up else 503)

    return health


def _check(name: str, up: bool, channels: list[str]) -> dict[str, object]:
    data = dict.fromkeys(channels, "[OK]" if up else "[KO]")
    return {"name": f"Messaging {name} check", "status": _status(up), "data": data}


def _status(up: bool) -> str:
    return "UP" if up else "DOWN"
