"""Quix Streams with its own PostgreSQL sink, at least once.

The sink writes a transaction for each partition at each checkpoint, with a statement of its own making. Any error
from PostgreSQL stops the application, and a restart meets the same row, so it takes no part where there are bad rows.
"""

from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from quixstreams import Application
from quixstreams.sinks import SinkBatch
from quixstreams.sinks.community.postgresql import PostgreSQLSink

from benchmarks.batches.table import COLUMNS
from benchmarks.harness import Job, Meter


def store(job: Job, meter: Meter) -> None:
    class CountingSink(PostgreSQLSink):
        rows = 0

        def write(self, batch: SinkBatch) -> None:
            super().write(batch)
            self.rows += batch.size

        def flush(self) -> None:
            # The count moves once a checkpoint, so that the clock covers whole ones, reading as well as writing.
            super().flush()
            meter.tick(self.rows - meter.done)
            if meter.over:
                app.stop()

    url = urlsplit(job["database"])
    sink = CountingSink(
        url.hostname,
        url.port or 5432,
        url.path.removeprefix("/"),
        url.username,
        url.password or "",
        "orders",
        primary_key_columns=["number"],
        upsert_on_primary_key=True,
        schema_auto_update=False,
        include_metadata=False,
    )
    with TemporaryDirectory() as state:
        app = Application(
            job["servers"],
            consumer_group=job["run"],
            auto_offset_reset="earliest",
            commit_every=job["checkpoint"],
            consumer_extra_config={"fetch.queue.backoff.ms": 10},
            state_dir=state,
            loglevel="WARNING",
        )
        app.dataframe(app.topic(job["source"]))[list(COLUMNS)].sink(sink)
        app.run()
