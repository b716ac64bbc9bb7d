"""Enough of Firestore's gRPC service for the real client, on loopback, with failures on demand.

Transactions are optimistic: a commit is aborted if anything that it read has changed.
"""

import os

# Set before Google's libraries load, so that none of them looks for Google's hosts.
os.environ.update(NO_GCE_CHECK="true", no_grpc_proxy="127.0.0.1,localhost")
os.environ.update(GRPC_ENABLE_FORK_SUPPORT="false", GRPC_VERBOSITY="ERROR")

import operator
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore_v1
from google.cloud.firestore_v1 import types
from google.protobuf.empty_pb2 import Empty
from google.protobuf.timestamp_pb2 import Timestamp

GIVEN_EMULATOR = os.environ.get("FIRESTORE_EMULATOR_HOST")
Document, Operator = types.Document.pb(), types.StructuredQuery.FieldFilter.Operator
TESTS = {Operator.EQUAL: operator.eq, Operator.LESS_THAN: operator.lt, Operator.LESS_THAN_OR_EQUAL: operator.le}
TESTS[Operator.GREATER_THAN] = operator.gt


def client_for(project, kind=firestore_v1.AsyncClient):
    assert os.environ["FIRESTORE_EMULATOR_HOST"]
    return kind(project=project, credentials=AnonymousCredentials())


def comparable(value):
    """Values of different types never compare equal, except for numbers."""
    kind = value.WhichOneof("value_type")
    if kind in ("integer_value", "double_value"):
        return "number", getattr(value, kind)
    return kind, value.timestamp_value.ToNanoseconds() if kind == "timestamp_value" else getattr(value, kind)


def field(document, path):
    if path == "__name__":
        return "reference_value", document.name
    *parents, name = path.split(".")
    fields = document.fields
    for parent in parents:
        fields = fields[parent].map_value.fields if parent in fields else {}
    return comparable(fields[name]) if name in fields else None


def passes(document, where):
    if where.HasField("composite_filter"):
        return all(passes(document, part) for part in where.composite_filter.filters)
    if where.HasField("unary_filter"):
        return (field(document, where.unary_filter.field.field_path) or [None])[0] == "null_value"
    test = where.field_filter
    found = field(document, test.field.field_path)
    if test.op == Operator.IN:
        assert len(test.value.array_value.values) <= 30
        return found in [comparable(value) for value in test.value.array_value.values]
    wanted = comparable(test.value)
    return found is not None and found[0] == wanted[0] and TESTS[test.op](found[1], wanted[1])


class StandIn:
    def __init__(self):
        self.calls = Counter()
        self._documents, self._transactions, self._faults = {}, {}, {}
        self._lock, self._micros = threading.Lock(), 0
        methods = {
            "BeginTransaction": (self._begin, grpc.unary_unary_rpc_method_handler),
            "Commit": (self._commit, grpc.unary_unary_rpc_method_handler),
            "Rollback": (self._rollback, grpc.unary_unary_rpc_method_handler),
            "BatchGetDocuments": (self._get, grpc.unary_stream_rpc_method_handler),
            "RunQuery": (self._query, grpc.unary_stream_rpc_method_handler),
            "RunAggregationQuery": (self._count, grpc.unary_stream_rpc_method_handler),
        }
        handlers = {
            name: kind(
                self._served(name, method),
                getattr(types, f"{name}Request").pb().FromString,
                lambda reply: reply.SerializeToString(),
            )
            for name, (method, kind) in methods.items()
        }
        service = grpc.method_handlers_generic_handler("google.firestore.v1.Firestore", handlers)
        self._server = grpc.server(ThreadPoolExecutor(4), [service])
        self.host = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def fail(self, method, code, times, about=""):
        """The next `times` calls of `method` that mention `about` fail. Zero ends it."""
        self._faults[method] = [grpc.StatusCode[code], times, about.encode()]

    def failures_left(self, method):
        return self._faults[method][1]

    def _served(self, name, method):
        def serve(request, context):
            with self._lock:
                self.calls[name] += 1
                fault = self._faults.get(name)
                if fault and fault[1] and fault[2] in request.SerializeToString():
                    fault[1] -= 1
                    context.abort(fault[0], f"Injected for {fault[2].decode()}")
                reply = method(request, context)
            return iter(reply) if isinstance(reply, list) else reply

        return serve

    def _now(self):
        self._micros = max(self._micros + 1, time.time_ns() // 1000)
        return Timestamp(seconds=self._micros // 10**6, nanos=self._micros % 10**6 * 1000)

    def _read(self, transaction, look):
        found = look()
        if transaction:
            self._transactions[transaction].append((look, found))
        return found

    def _begin(self, request, context):
        self._transactions[id := uuid.uuid4().bytes] = []
        return types.BeginTransactionResponse.pb()(transaction=id)

    def _rollback(self, request, context):
        self._transactions.pop(request.transaction, None)
        return Empty()

    def _commit(self, request, context):
        if any(look() != found for look, found in self._transactions.pop(request.transaction, ())):
            context.abort(grpc.StatusCode.ABORTED, "Too much contention on these documents.")
        now, changed = self._now(), {}
        for write in request.writes:
            name = write.delete or write.update.name
            old = changed.get(name, self._documents.get(name))
            if write.current_document.HasField("exists") and write.current_document.exists != (old is not None):
                context.abort(grpc.StatusCode.NOT_FOUND if old is None else grpc.StatusCode.ALREADY_EXISTS, name)
            if write.update.ByteSize() > 2**20:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"{name} exceeds the maximum allowed size")
            changed[name] = None if write.delete else self._written(old, write, now)
        for name, document in changed.items():
            self._documents[name] = document
            if document is None:
                del self._documents[name]
        results = [types.WriteResult.pb()(update_time=now) for _ in request.writes]
        return types.CommitResponse.pb()(write_results=results, commit_time=now)

    def _written(self, old, write, now):
        new = Document(name=write.update.name, create_time=old.create_time if old else now, update_time=now)
        kept = old.fields if old and write.HasField("update_mask") else {}
        for name in set(kept) - set(write.update_mask.field_paths):
            new.fields[name].CopyFrom(kept[name])
        for name in write.update.fields:
            new.fields[name].CopyFrom(write.update.fields[name])
        for transform in write.update_transforms:
            new.fields[transform.field_path].timestamp_value.CopyFrom(now)
        return new

    def _get(self, request, context):
        reply = types.BatchGetDocumentsResponse.pb()
        found = self._read(request.transaction, lambda: [self._documents.get(name) for name in request.documents])
        return [
            reply(found=document, read_time=self._now()) if document else reply(missing=name, read_time=self._now())
            for name, document in zip(request.documents, found, strict=True)
        ]

    def _select(self, parent, query):
        prefix = f"{parent}/{query.from_[0].collection_id}/"
        orders = [order.field.field_path for order in query.order_by]
        found = [
            document
            for name, document in self._documents.items()
            if name.startswith(prefix)
            and (not query.HasField("where") or passes(document, query.where))
            and all(field(document, path) for path in orders)
        ]
        found.sort(key=lambda document: [field(document, path) for path in (*orders, "__name__")])
        if query.HasField("start_at"):
            after = [comparable(value) for value in query.start_at.values]
            found = [document for document in found if [field(document, path) for path in orders] > after]
        return found[: query.limit.value] if query.HasField("limit") else found

    def _query(self, request, context):
        reply = types.RunQueryResponse.pb()
        found = self._read(request.transaction, lambda: self._select(request.parent, request.structured_query))
        return [reply(document=document, read_time=self._now()) for document in found] or [reply(read_time=self._now())]

    def _count(self, request, context):
        reply = types.RunAggregationQueryResponse.pb()(read_time=self._now())
        found = self._select(request.parent, request.structured_aggregation_query.structured_query)
        reply.result.aggregate_fields["count"].integer_value = len(found)
        return [reply]
