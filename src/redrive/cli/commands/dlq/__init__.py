"""`redrive dlq`."""

from cyclopts import App

from redrive.cli.commands.dlq import changing, reading

dlq = App(name="dlq", help="Find out why messages failed, and send them again.")
dlq.command(reading.list_letters, name="list", sort_key=0)
dlq.command(reading.causes, sort_key=1)
dlq.command(reading.show, sort_key=2)
dlq.command(changing.replay, sort_key=3)
dlq.command(changing.discard, sort_key=4)
dlq.command(changing.release, sort_key=5)
dlq.command(reading.export, sort_key=6)
dlq.command(reading.audit, sort_key=7)
