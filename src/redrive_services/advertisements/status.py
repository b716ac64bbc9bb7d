"""The routes that say that the service is there."""

from litestar import Router, get
from litestar.params import FromPath

from redrive_services.common.web import JSON


def status_routes(instance_index: str) -> Router:
    """Returns the router for the greeting, instance and health routes."""

    @get("/")
    async def root() -> str:
        return "ok"

    @get("/hello/{name:str}", response_headers={"X-Content-Type-Options": "nosniff"})
    async def hello(name: FromPath[str]) -> str:
        return f"Welcome: {name}"

    @get("/instance-index")
    async def instance() -> str:
        return f"Instance index: {instance_index}"

    @get("/health", media_type=JSON)
    async def health() -> dict[str, str]:
        return {"status": "UP"}

    return Router("/", route_handlers=[root, hello, instance, health])
