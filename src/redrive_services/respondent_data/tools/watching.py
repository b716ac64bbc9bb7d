"""Commands that watch the events that the service sends."""

import msgspec

from redrive_services.respondent_data.tools import generator
from redrive_services.respondent_data.tools.shell import Broker, Seconds, print_line, run, say, settings_for


def show(*, wait: Seconds = 0, broker: Broker = None) -> None:
    """Print the events sent since the last show or flush. On RabbitMQ, the first of these starts the watching.

    Args:
        wait: Seconds to wait for a first event.
    """
    if not run(
        generator.observe(settings_for(broker), lambda body: print_line(msgspec.json.format(body, indent=-1)), wait)
    ):
        say("No new events.")


def flush(*, broker: Broker = None) -> None:
    """Forget the events sent so far. Their real consumers still get them."""
    print_line({"flushed": run(generator.observe(settings_for(broker), lambda _: None, 0))})
