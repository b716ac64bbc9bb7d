"""The tables of the first release, with one unsent event, and the message "m" marked in the inbox "shop"."""

INSERT_EVENT = """INSERT INTO redrive_outbox (lane, created, size, payload)
    VALUES (4681665781835383343, 1798908349.1, 55, '["topic","orders","YQ==",[["outbox-id","b25l"]],"YTE="]')"""


def statements(dialect):
    identity = {"sqlite": "INTEGER PRIMARY KEY AUTOINCREMENT"}.get(
        dialect, "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    )
    return [
        """CREATE TABLE redrive_tables (name TEXT PRIMARY KEY, version INTEGER NOT NULL, leader TEXT,
            lease_ends DOUBLE PRECISION NOT NULL DEFAULT 0)""",
        f"""CREATE TABLE "redrive_outbox" (id {identity}, lane BIGINT, state TEXT NOT NULL DEFAULT 'ready',
            tries INTEGER NOT NULL DEFAULT 0, due DOUBLE PRECISION, error TEXT, created DOUBLE PRECISION NOT NULL,
            size INTEGER NOT NULL, payload TEXT NOT NULL)""",
        "CREATE INDEX redrive_outbox_state ON redrive_outbox (state, id)",
        """CREATE INDEX redrive_outbox_blocking ON redrive_outbox (lane)
            WHERE state IN ('deferred', 'set_aside', 'discarded')""",
        "CREATE INDEX redrive_outbox_behind ON redrive_outbox (lane, state) WHERE state = 'behind'",
        "CREATE INDEX redrive_outbox_due ON redrive_outbox (due) WHERE due IS NOT NULL",
        'CREATE TABLE "redrive_inbox" (digest TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)',
        "CREATE INDEX redrive_inbox_expires ON redrive_inbox (expires)",
        "INSERT INTO redrive_tables (name, version) VALUES ('redrive_outbox', 1), ('redrive_inbox', 1)",
        "INSERT INTO redrive_inbox VALUES ('2163194af7a71ebf0bde4d76c28b5b7e', 1e10)",
        INSERT_EVENT,
    ]
