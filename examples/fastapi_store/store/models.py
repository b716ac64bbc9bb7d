"""The tables."""

from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[str] = mapped_column(primary_key=True)
    customer: Mapped[str]
    pence: Mapped[int]
    state: Mapped[str]


class Invoice(Base):
    __tablename__ = "invoices"
    order_id: Mapped[str] = mapped_column(primary_key=True)
    pence: Mapped[int]
    state: Mapped[str]


class Customer(Base):
    __tablename__ = "customers"
    name: Mapped[str] = mapped_column(primary_key=True)
    points: Mapped[int]
