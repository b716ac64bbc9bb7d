import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks.ledgers.apps import SETTINGS, handle_sync

dramatiq.set_broker(RabbitmqBroker(url=SETTINGS["pika_url"]))


@dramatiq.actor(queue_name=SETTINGS["queue"])
def receive(number: int) -> None:
    handle_sync(number)
