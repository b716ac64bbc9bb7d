"""A FastAPI application that publishes from a route, and consumes in the same process. README.md says how to run it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from redrive import App, PublishError
from redrive.control import Endpoints


class Order(BaseModel):
    id: str
    customer: str
    pence: int


app = App("shop")
# Stands in for your database. With several processes, each sees only the orders that it consumed.
billed: dict[str, Order] = {}


@app.consumer("orders")
async def bill(order: Order) -> None:
    billed[order.id] = order  # Safe to repeat, as a handler must be.


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with app.running():  # Waits for REDRIVE_BROKER. On the way out, running handlers finish.
        yield


api = FastAPI(lifespan=lifespan)
api.mount("/ops", Endpoints(app))  # /ops/health/live, /ops/health/ready and /ops/metrics


@api.post("/orders", status_code=202)
async def place(order: Order) -> dict[str, str]:
    try:
        await app.publish("orders", order, key=order.customer)  # Returns once the broker has it durably.
    except PublishError as error:
        raise HTTPException(503, "The order may not have been taken. Send it again.") from error
    return {"accepted": order.id}


@api.get("/orders/{id}")
async def look_up(id: str) -> Order:
    if id not in billed:
        raise HTTPException(404, "That order has not been billed.")
    return billed[id]
