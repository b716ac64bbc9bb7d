"""The outbox and the inbox on Django's connections."""

import pytest

SQLITE = "django.db.backends.sqlite3"
DATABASES = {
    "postgresql": {},
    "options": {"OPTIONS": {"server_side_binding": True, "isolation_level": 2, "options": "-c search_path=public"}},
    "sqlite": {"ENGINE": SQLITE, "NAME": "shop.sqlite3"},
}


@pytest.mark.parametrize("database", DATABASES)
def test_events_and_marks_are_committed_with_the_atomic_block(project, database):
    project.configure(**DATABASES[database])
    project.run("the_outbox_and_inbox_share_the_transaction()")


def test_sqlite_in_memory_is_refused(project):
    project.configure(ENGINE=SQLITE, NAME=":memory:")
    project.run("the_database_is_refused('must be a file')")


def test_another_engine_is_refused(project):
    project.configure(ENGINE="django.db.backends.dummy")
    project.run("the_database_is_refused('needs PostgreSQL or SQLite')")
