"""The web application. It writes events to the outbox, so it needs no broker and works while that is down."""

from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncSession

from store.database import outbox, transaction
from store.events import ORDERS, OrderCancelled, OrderPaid, OrderPlaced
from store.models import Customer, Invoice, Order

# With this scope the commit comes before the response, so a failed one is not reported as a success.
Database = Annotated[AsyncSession, Depends(transaction, scope="function")]
api = FastAPI(title="Store")


class NewOrder(BaseModel):
    id: str = Field(pattern=r"^[\w-]{1,64}$")
    customer: str = Field(pattern=r"^[\w-]{1,64}$")
    pence: int = Field(gt=0, le=10_000_000)


@api.post("/orders", status_code=201)
async def place(order: NewOrder, db: Database) -> None:
    row = insert(Order).values(**order.model_dump(), state="placed")
    if not await db.scalar(row.on_conflict_do_nothing().returning(Order.id)):
        raise HTTPException(409, "There is already an order with that id.")
    await outbox.add(db, ORDERS, OrderPlaced(id=order.id, pence=order.pence), key=order.id)


@api.post("/orders/{id}/pay", status_code=204)
async def pay(id: str, db: Database) -> None:
    order = await close_order(db, id, "paid")
    await outbox.add(db, ORDERS, OrderPaid(id=id, customer=order.customer), key=id)


@api.post("/orders/{id}/cancel", status_code=204)
async def cancel(id: str, db: Database) -> None:
    await close_order(db, id, "cancelled")
    await outbox.add(db, ORDERS, OrderCancelled(id=id), key=id)


@api.get("/orders/{id}/invoice")
async def show_invoice(id: str, db: Database) -> dict[str, int | str]:
    if (invoice := await db.get(Invoice, id)) is None:
        raise HTTPException(404, "That order has no invoice yet.")
    return {"pence": invoice.pence, "state": invoice.state}


@api.get("/customers/{name}/points")
async def show_points(name: str, db: Database) -> dict[str, int]:
    customer = await db.get(Customer, name)
    return {"points": customer.points if customer else 0}


async def close_order(db: AsyncSession, id: str, state: str) -> Order:
    if (order := await db.get(Order, id, with_for_update=True)) is None:
        raise HTTPException(404, "There is no such order.")
    if order.state != "placed":
        raise HTTPException(409, f"That order is already {order.state}.")
    order.state = state
    return order
