"""Makes rows from a table of operations: each is timed on each store, with N rows stored and with ten times N."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from tempfile import TemporaryDirectory
from typing import Literal

from benchmarks.harness.plan import Contender, Job, Row, Target
from benchmarks.harness.stores import NAMES, empty_store
from benchmarks.harness.web import serving

_MOST_SLOWDOWN = 1.3
_CONNECTIONS = 32

Effect = Literal["ignores", "reads", "writes", "removes"]


@dataclass(frozen=True)
class Operation:
    """`entry` and `options` are a contender's, and `stage` a row's. The job has `store`, `rows`, `server` and `stub`.

    `effect` is on the stored rows. `tally(store)` counts something in the store that each operation must add to.
    `at_least` is a share of the baseline's rate.
    """

    name: str
    entry: str
    options: Job = field(default_factory=dict)
    effect: Effect = "reads"
    stage: Callable[[Job], AbstractContextManager[object]] = nullcontext
    tally: Callable[[str], int] | None = None
    at_least: Mapping[str, float] = field(default_factory=dict)
    servers: Sequence[str] = ()


def endpoint(name, request, body="", *, status=200, containing="", once=False, whole=False, **rest) -> Operation:
    """In `request` and `body`, `%(n)d` is a stored row's number, `%(key)d` that scattered, and `%(page)d` its page.

    With `once`, no row is used twice. With `whole`, one request covers all the rows, and the rate counts rows.
    """
    text = body if isinstance(body, str) else json.dumps(body)
    options = {"request": request, "body": text, "status": status, "containing": containing}
    options |= {"once": once, "whole": whole, "connections": _CONNECTIONS} | ({"warmup": 0} if whole else {})
    return Operation(name, f"benchmarks.harness.web:{'load_whole' if whole else 'load'}", options, **rest)


BARE = endpoint("bare Starlette", "GET /bare/%(key)d", containing="bare", effect="ignores")
_BARE_ROUTE = {"GET /bare/{id}": (200, '"bare"'.ljust(330))}


@dataclass(frozen=True)
class Subject:
    """`stock(store, rows)` leaves a store with just that many rows. The first operation is the baseline.

    `service` is what `redrive run` serves on each store, with the variables of `environment(stub's port)`, until
    `probe` answers. Its neighbours are played by the constant routes of `stubs`, as `harness.bare` takes them.
    """

    what: str
    stock: Callable[[str, int], None]
    operations: Sequence[Operation]
    service: str | None = None
    probe: str = "/health"
    environment: Callable[[int], Mapping[str, str]] = lambda port: {}
    stubs: Mapping[str, tuple[int, str]] = field(default_factory=dict)


def rows_for(subject: Subject, rows: int, *kinds: str) -> list[Row]:
    return [row_for(subject, kind, kind, (rows, 10 * rows)) for kind in kinds]


def row_for(subject: Subject, name: str, kind: str, sizes: Sequence[int]) -> Row:
    baseline, contenders, targets = subject.operations[0], [], []
    for operation in subject.operations:
        ignores = operation.effect == "ignores"
        if ignores and kind != "sqlite" and operation is not baseline:
            continue
        names = [operation.name] if ignores else [f"{operation.name}, {size:,}" for size in sizes]
        for size, contender in enumerate(names):
            options = operation.options | {"operation": operation.name, "size": size}
            contenders.append(Contender(contender, operation.entry, options))
        if operation is not baseline and not operation.options.get("whole"):
            targets.append(Target(names[-1], baseline.name, at_least=operation.at_least.get(kind)))
        if not ignores:
            targets.append(Target(names[0], names[-1], at_most=_MOST_SLOWDOWN))
            targets.append(Target(names[-1], names[0], at_most=_MOST_SLOWDOWN, figure="peak_mb"))
    bench = _Bench(subject, kind, sizes)
    title = f"{subject.what} on {NAMES[kind]}, with {' and '.join(f'{size:,}' for size in sizes)} stored"
    servers = {kind, *(server for operation in subject.operations for server in operation.servers)} - {"sqlite"}
    return Row(name, title, bench.prepare, contenders, targets, bench.stage, bench.verify, sorted(servers))


class _Bench:
    """A row's stores and their servers, which all its runs share."""

    def __init__(self, subject, kind, sizes):
        self._subject, self._kind, self._sizes = subject, kind, sizes
        self._operations = {operation.name: operation for operation in subject.operations}

    @contextmanager
    def prepare(self, quick):
        self._rows = [size // 5 if quick else size for size in self._sizes]
        with ExitStack() as stack:
            self._stores = [stack.enter_context(empty_store(self._kind)) for _ in self._sizes]
            self._stub, self._servers = None, [None for _ in self._sizes]
            if self._subject.service:
                routes = json.dumps(_BARE_ROUTE | dict(self._subject.stubs))
                self._stub = stack.enter_context(serving(["benchmarks.harness.bare", routes], "/bare/1"))
                self._servers = [stack.enter_context(self._serving(store)) for store in self._stores]
            # The operations that have changed each store since it was stocked. `None` until it is.
            self._changes = [None for _ in self._sizes]
            yield {"seconds": 0.2, "warmup": 0} if quick else {"seconds": 1, "warmup": 0.3}

    @contextmanager
    def _serving(self, store):
        subject = self._subject
        with TemporaryDirectory() as folder:
            places = ["--broker", f"sqlite:///{folder}/broker.db", "--store", store]
            command = ["redrive", "run", subject.service, *places, "--http"]
            with serving(command, subject.probe, subject.environment(self._stub.port)) as server:
                yield server

    @contextmanager
    def stage(self, job):
        operation, size = self._operations[job["operation"]], job["size"]
        store, rows = self._stores[size], self._rows[size]
        if self._needs_stock(operation, self._changes[size]):
            self._subject.stock(store, rows)
            self._changes[size] = []
        if operation.effect in ("writes", "removes"):
            self._changes[size].append(operation)
        server = self._stub if operation is BARE else self._servers[size]
        job |= {"store": store, "rows": rows, "server": server, "stub": self._stub}
        if job.get("once"):
            job["count"] = rows + job.get("whole", False)
        job["tally"] = operation.tally and operation.tally(store)
        with operation.stage(job):
            yield

    @staticmethod
    def _needs_stock(operation, changes):
        if changes is None or operation in changes or any(change.effect == "removes" for change in changes):
            return True
        return bool(changes and operation.options.get("whole"))

    def verify(self, job, measurement):
        if (tally := self._operations[job["operation"]].tally) is None:
            return
        if (added := tally(job["store"]) - job["tally"]) < measurement.done:
            raise RuntimeError(f"{measurement.done:,} operations were counted, but the store shows {added:,}.")
