"""Adds up each customer's points."""

from sqlalchemy.dialects.postgresql import insert

from redrive import Router
from store.consumers.dependencies import Database
from store.database import CONCURRENCY
from store.events import REWARDS, PointsEarned
from store.models import Customer

router = Router()


@router.consumer(REWARDS, concurrency=CONCURRENCY)
async def credit(event: PointsEarned, db: Database) -> None:
    """A customer earned points."""
    row = insert(Customer).values(name=event.customer, points=event.points)
    await db.execute(
        row.on_conflict_do_update(index_elements=["name"], set_={"points": Customer.points + event.points})
    )
