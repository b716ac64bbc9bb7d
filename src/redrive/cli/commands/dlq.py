"""`redrive dlq`."""

from collections import Counter

from cyclopts import App

from redrive.cli.connection import connected, terminal_health
from redrive.cli.letters import letter_record, print_letters
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import AsJson, BrokerUrl, Options, TargetName
from redrive.cli.target import app_of, load_service
from redrive.cli.terminal import count, out, write_records
from redrive.service import ServiceOptions

dlq = App(name="dlq", help="Look at an app's dead letters.")


@dlq.command(name="list")
def list_letters(
    target: TargetName, /, *, broker: BrokerUrl = None, option: Options = None, as_json: AsJson = False
) -> None:
    """List dead letters, invalid ones included, without consuming them."""
    service = load_service(target, ServiceOptions(broker), option)
    app = app_of(service, target)
    kinds: Counter[str] = Counter()

    async def read() -> None:
        async with connected(app.broker(service.broker, service.options, terminal_health(), declare=False)) as adapter:
            for consumer in app.consumers:
                async for letters in adapter.dead_letters(consumer.subscription):
                    kinds.update(letter.kind for letter in letters)
                    if as_json:
                        write_records(letter_record(letter, consumer.name) for letter in letters)
                    else:
                        print_letters(letters, consumer.name)

    run_cancellable(read())
    if not as_json:
        summary = f"{count(kinds.total(), 'dead letter')}: {kinds['error']:,} failed, {kinds['invalid']:,} invalid."
        out.print(summary if kinds else f"{app.name} has no dead letters.")
