import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from enum import Enum

import pytest

from redrive import App, ConfigError, Json, Retry


async def handler(order: dict): ...


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"concurrency": 0}, "concurrency"),
        ({"timeout": 0}, "None for no limit"),
        ({"timeout": "30"}, "timeout"),
        ({"order": "fifo"}, "order must be"),
        ({"order": handler}, "plain function of one argument"),
        ({"order": lambda order, message: 1}, "plain function of one argument"),
        ({"policy": Retry(3)}, "must be a Policy"),
        ({"codec": Json}, "codec must be"),
        ({"group": ""}, "group"),
        ({"error": "orders"}, "would loop"),
        ({"retry": "again", "error": "orders.shop.retry"}, "would loop"),
        ({"retry": "again", "invalid": "again"}, "would loop"),
        ({"retry": "orders"}, "retry=.orders. is also read"),
    ],
)
def test_a_bad_consumer_setting_is_named(settings, says):
    with pytest.raises(ConfigError, match=says):
        App("shop").consumer("orders", **settings)


def test_two_handlers_of_one_source_need_two_groups():
    app = App("shop")
    app.consumer("orders")(handler)
    app.consumer("orders", group="audit")(handler)
    with pytest.raises(ConfigError, match="its own group="):
        app.consumer("orders")(handler)


def test_there_is_no_default_broker(monkeypatch):
    monkeypatch.delenv("REDRIVE_BROKER", raising=False)
    with pytest.raises(ConfigError, match=r"sqlite:///redrive\.db"):
        App("shop").running()


@pytest.mark.parametrize("url", ["redis://app:s3cret@127.0.0.1", "app:s3cret@127.0.0.1:9092"])
def test_a_bad_url_is_refused_without_repeating_its_password(url):
    with pytest.raises(ConfigError, match="scheme") as raised:
        App("shop").running(url)
    assert "s3cret" not in str(raised.value)


def test_publishing_needs_a_running_app():
    with pytest.raises(RuntimeError, match="not running"):
        App("shop").publish("orders", {})


def test_importing_loads_no_broker_client_and_no_web_framework():
    listing = subprocess.run(
        [sys.executable, "-c", "from redrive import *; import sys; print(*sys.modules)"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = set(listing.stdout.split())
    assert "redrive.app" in loaded
    assert not loaded & {"confluent_kafka", "pika", "sqlite3", "litestar", "uvicorn", "rich", "structlog", "pydantic"}


@pytest.mark.parametrize("destination", ["", None, " orders"])
async def test_a_publish_to_no_proper_destination_is_refused(destination, tmp_path):
    app = App("shop")
    async with app.running(f"sqlite:///{tmp_path}/broker.db"):
        with pytest.raises(ConfigError, match="The destination must be text"):
            await app.publish(destination, {})


@dataclass
class Customer:
    name: str


@pytest.mark.parametrize("value", [Customer("Ada"), {"name": "Ada"}, b"Ada"])
async def test_a_value_in_the_destinations_place_is_refused_and_not_quoted(value, tmp_path):
    app = App("shop")
    async with app.running(f"sqlite:///{tmp_path}/broker.db"):
        for publish in (app.publish, app.publish_sync):
            with pytest.raises(ConfigError, match="It comes before the value") as raised:
                publish(value, "customers")
            assert "Ada" not in str(raised.value)


@pytest.mark.parametrize("source", [Enum("Topic", {"ORDERS": "orders"}).ORDERS, [["orders", "refunds"]]])
def test_a_source_is_one_name_and_not_whatever_has_one(source):
    with pytest.raises(ConfigError, match=r"The source must be text, or .*redrive\.rabbitmq"):
        App("shop").consumer(source)


def test_a_broker_url_in_the_names_place_is_refused_without_repeating_its_password():
    with pytest.raises(ConfigError, match="REDRIVE_BROKER") as raised:
        App("amqp://app:s3cret@127.0.0.1")
    assert "s3cret" not in str(raised.value)


async def undecorated():
    yield


@asynccontextmanager
async def as_for_fastapi(app):
    yield


@contextmanager
def plain():
    yield


@pytest.mark.parametrize("lifespan", [undecorated, as_for_fastapi, plain, asynccontextmanager(undecorated)()])
async def test_a_lifespan_of_the_wrong_shape_is_told_the_right_one(lifespan, tmp_path):
    with pytest.raises(ConfigError, match=r"no parameters .*@asynccontextmanager"):
        async with App("shop", lifespan=lifespan).running(f"sqlite:///{tmp_path}/broker.db"):
            pass


async def test_a_lifespans_own_type_error_is_left_as_it_is(tmp_path):
    with pytest.raises(TypeError, match="len"):
        async with App("shop", lifespan=lambda: len(1)).running(f"sqlite:///{tmp_path}/broker.db"):
            pass
