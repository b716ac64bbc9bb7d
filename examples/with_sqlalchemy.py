"""A plain handler that credits each payment once, however often it is delivered. README.md says how to run it."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from redrive import App, BadMessage, DeadLetter, Policy, Retry, Rule
from redrive.outbox import Contention, Inbox, store_errors

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite:///accounts.db")
THREADS = 4


class Base(DeclarativeBase):
    pass


class Account(Base):
    __tablename__ = "accounts"
    name: Mapped[str] = mapped_column(primary_key=True)
    pence: Mapped[int]


@dataclass
class Payment:
    id: str
    account: str
    pence: int


engine = create_engine(DATABASE_URL, pool_size=THREADS, pool_pre_ping=True)
Session = sessionmaker(engine)
inbox = Inbox(DATABASE_URL, "credit")


@asynccontextmanager
async def lifespan() -> AsyncIterator[None]:
    async with inbox:  # Waits for the database, and creates the inbox's table.
        await asyncio.to_thread(Base.metadata.create_all, engine)
        yield


app = App("accounts", lifespan=lifespan)
# `store_errors` sorts the database's errors. An outage falls to the default policy, which pauses until it is over.
policy = Policy(Rule(Contention, Retry(10), DeadLetter()))


# Credits add up in any order, so an account need not wait behind a payment that was dead-lettered.
@app.consumer("payments", policy=policy, concurrency=THREADS, park_for=0)
def credit(payment: Payment) -> None:
    if payment.pence <= 0:
        raise BadMessage("pence must be above zero")
    with store_errors(), Session.begin() as session:
        # The mark and the credit commit together, so a repeat finds both or neither.
        if inbox.first_time_sync(session, payment.id):
            account = session.get(Account, payment.account, with_for_update=True)
            if account is None:
                session.add(Account(name=payment.account, pence=payment.pence))
            else:
                account.pence += payment.pence


if __name__ == "__main__":
    with Session() as session:
        for account in session.scalars(select(Account).order_by(Account.name)):
            print(account.name, account.pence)
