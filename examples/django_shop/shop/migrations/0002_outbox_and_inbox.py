from django.db import migrations

from shop.events import inbox, outbox


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_initial"),)
    # Going back leaves the tables, since they may hold unsent events.
    operations = (migrations.RunSQL([*outbox.ddl(), *inbox.ddl()], migrations.RunSQL.noop),)
