"""`redrive dlq`."""

from cyclopts import App

from redrive.cli.commands.dlq import changing, looking

dlq = App(name="dlq", help="Find out why messages failed, and send them again.")
dlq.command(looking.list_letters, name="list", sort_key=0)
dlq.command(looking.causes, sort_key=1)
dlq.command(looking.show, sort_key=2)
dlq.command(changing.replay, sort_key=3)
dlq.command(changing.discard, sort_key=4)
dlq.command(looking.export, sort_key=5)
dlq.command(looking.audit, sort_key=6)
