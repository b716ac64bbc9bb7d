from benchmarks.harness.plan import Suite
from benchmarks.harness.services import BARE, Subject, endpoint, rows_for
from benchmarks.harness.stores import is_sqlite, numbers, query, settle

ADS = "/api/v1/ads"
AD, BICYCLE = f"{ADS}/%(n)d", {"containing": "Bicycle"}


def stock(store, rows):
    time = "'2030-01-01T00:00:00.000Z'" if is_sqlite(store) else "TIMESTAMP '2030-01-01'"
    query(store, "DELETE FROM advertisements" if is_sqlite(store) else "TRUNCATE advertisements")
    columns = "advertisements (id, mytitle, createdat, version)"
    query(store, f"{numbers(rows)} INSERT INTO {columns} SELECT n, 'Bicycle', {time}, 1 FROM numbers")
    if not is_sqlite(store):
        query(store, f"UPDATE sequence SET seq_count = {rows}")
    settle(store)


def count(store):
    return query(store, "SELECT count(*) FROM advertisements")


def retitled(store):
    return query(store, "SELECT count(*) FROM advertisements WHERE version > 1")


def missing(store):
    return -count(store)


CHANGE = '{"id": %(n)d, "title": "Tandem", "metadata": {"version": 1}}'
SUBJECT = Subject(
    "Advertisements",
    stock,
    [
        BARE,
        endpoint("health", "GET /health", effect="ignores"),
        endpoint("hello", "GET /hello/%(n)d", effect="ignores"),
        endpoint("read", f"GET {AD}", **BICYCLE, at_least={"sqlite": 0.25}),
        endpoint("first page", f"GET {ADS}", **BICYCLE),
        endpoint("any page", f"GET {ADS}/pages/%(page)d", **BICYCLE),
        endpoint("delete all", f"DELETE {ADS}", status=204, once=True, whole=True, effect="removes"),
        endpoint("update", f"PUT {AD}", CHANGE, once=True, effect="writes", tally=retitled),
        endpoint("create", f"POST {ADS}", {"title": "Sofa"}, status=201, effect="writes", tally=count),
        endpoint("delete", f"DELETE {AD}", status=204, once=True, effect="removes", tally=missing),
    ],
    service="advertisements",
    environment=lambda port: {
        "USER_ROUTE": f"http://127.0.0.1:{port}",
        # Hystrix's default pool refuses an eleventh request.
        "JAVA_OPTS": "-Dhystrix.threadpool.User.coreSize=100",
    },
    stubs={"GET /api/v1.0/users/42": (200, '{"premiumUser": true}')},
)

SUITE = Suite(rows_for(SUBJECT, 20_000, "sqlite", "postgres"), packages=["asyncpg", "litestar", "starlette", "uvicorn"])
