from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Account",
            [
                ("customer", models.TextField(primary_key=True, serialize=False)),
                ("points", models.PositiveBigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            "Order",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("customer", models.TextField()),
                ("pence", models.PositiveIntegerField()),
            ],
        ),
    )
