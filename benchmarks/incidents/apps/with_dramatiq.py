import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks.incidents.apps import MAX_WAIT, SETTINGS, TUNED, handle_sync, should_retry

dramatiq.set_broker(RabbitmqBroker(url=SETTINGS["pika_url"], confirm_delivery=TUNED))
options = {"retry_when": should_retry, "min_backoff": 1000, "max_backoff": MAX_WAIT * 1000} if TUNED else {}


@dramatiq.actor(queue_name=SETTINGS["queue"], **options)
def receive(number: int, tenant: int) -> None:
    handle_sync(number)
