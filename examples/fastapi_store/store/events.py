"""The events. An order's events share one topic and one key, so they are handled in order."""

from typing import Literal

from pydantic import BaseModel

ORDERS = "store.orders"
REWARDS = "store.rewards"


class OrderPlaced(BaseModel):
    type: Literal["order.placed"] = "order.placed"
    id: str
    pence: int


class OrderPaid(BaseModel):
    type: Literal["order.paid"] = "order.paid"
    id: str
    customer: str


class OrderCancelled(BaseModel):
    type: Literal["order.cancelled"] = "order.cancelled"
    id: str


class PointsEarned(BaseModel):
    customer: str
    points: int
