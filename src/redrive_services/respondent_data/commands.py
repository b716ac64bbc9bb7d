"""`redrive respondent-data ...`: tools for trying, testing and operating the service."""

import cyclopts

from redrive_services.respondent_data.tools import records, unsent, watching

commands = cyclopts.App(name="respondent-data", help="Tools of the respondent-data service. Each prints JSON Lines.")
for command in records.send_uac, records.send_case, records.wait, unsent.send_backup:
    commands.command(command)

events = commands.command(cyclopts.App(name="events", help="Watch the events that the service sends."))
events.command(watching.show)
events.command(watching.flush)

outbox = commands.command(cyclopts.App(name="outbox", help="Look after the events that it has yet to send."))
outbox.command(unsent.list_unsent, name="list")
outbox.command(unsent.retry)
outbox.command(unsent.discard)
