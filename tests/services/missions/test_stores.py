"""One suite for the three stores, through the REST paths where there are any; then what is Infinispan's alone."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import asyncpg
import httpx
import pytest
from yarl import URL

from redrive import ConfigError, ServiceOptions, Unavailable
from redrive_services.common.properties import Properties
from redrive_services.missions.model import parse_stored
from redrive_services.missions.settings import Cache, read_settings
from redrive_services.missions.stores import open_store
from redrive_services.missions.stores.cache import RestCache, open_cache
from tests.outbox.fixtures import eventually
from tests.services.missions.rig import COMMANDS, UPDATES, command, update
from tools.servers.infinispan import jvm

pytestmark = pytest.mark.xdist_group("missions-stores")


def mission(*ids, **changes):
    return parse_stored(json.dumps(command(*ids, id="m", **changes)))


def opened(url, **variables):
    return open_store(read_settings(Properties({"MAPBOX_OFFLINE": "1", **variables}), ServiceOptions(store=url)).store)


async def documents(store):
    return [document async for page in store.pages() for document in page]


def administer(method, url, **options):
    url = URL(url)
    address = f"http://{url.host}:{url.port}/rest/v2/caches{url.path}"
    httpx.request(
        method, address, auth=httpx.DigestAuth(url.user, url.password), timeout=60, **options
    ).raise_for_status()


def with_encoding(url):
    administer("POST", url, json={"distributed-cache": {"encoding": {"media-type": "application/x-protostream"}}})
    return url


@pytest.fixture(params=["sqlite", "postgresql", "infinispan", "infinispan with an encoding"])
def url(request):
    if request.param == "sqlite":
        return "sqlite:///missions.db"
    url = request.getfixturevalue("postgres_database" if request.param == "postgresql" else "cache_url")
    return with_encoding(url) if "encoding" in request.param else url


async def test_missions_are_listed_found_and_cleared(url, start):
    rig = await start(url)
    odd = "é %/?#'🚤"
    assert await rig.missions() == []
    await rig.handle(COMMANDS, command("done"), command(), command("other", "s"), command(odd, "é 'x"))
    await rig.handle(UPDATES, update("DROPPED", "done"), update("PICKEDUP"), update("DROPPED", "other", "s"))

    states = {one["incidentId"]: one["status"] for one in await rig.missions()}
    assert states == {"done": "COMPLETED", "i": "UPDATED", "other": "COMPLETED", odd: "CREATED"}
    for responder, incident in ("r", "i"), ("é 'x", odd):
        reply = await rig.http.get(f"/api/missions/responders/{responder}")
        assert (reply.json()["incidentId"], reply.headers["content-type"]) == (incident, "application/json")
    for responder in "s", "nobody", "%00":
        reply = await rig.http.get(f"/api/missions/responders/{responder}")
        assert (reply.status_code, reply.content) == (204, b"")

    assert (await rig.http.post("/api/missions/clear")).status_code == 204
    assert await rig.missions() == []
    assert len(rig.events) == 7


async def test_missions_and_notes_outlast_the_process(url):
    long = mission("é" * 499, status="created", steps=[{"lat": 1, "lon": 2}] * 500)
    async with opened(url) as store:
        for _ in range(2):
            await store.put(long, note="a")
            await store.add_note("b")
        await asyncio.gather(*(store.put(mission(str(number), "s"), note=str(number)) for number in range(120)))
    async with opened(url) as store:
        assert (await store.get(long.key), await store.get("no:such")) == (long, None)
        assert parse_stored(await store.active_document("r")) == long
        assert len(await documents(store)) == 121
        assert (await store.has_note("a"), await store.has_note("b")) == (True, True)
        await store.drop_note("a")
        await store.drop_note("a")
        assert (await store.has_note("a"), await store.has_note("0")) == (False, True)
        await store.clear()
        assert not await store.has_note("0")


async def test_a_long_list_comes_in_pages_and_has_each_mission_once(url, start):
    incidents = [f'{number},{{"key":' for number in range(450)]
    async with opened(url) as store:
        await asyncio.gather(
            *(store.put(mission(one, steps=[{"lat": 1, "lon": 2}] * 40), note=one) for one in incidents)
        )
        assert max([len(page) async for page in store.pages()]) < len(incidents)
    assert sorted(one["incidentId"] for one in await (await start(url)).missions()) == sorted(incidents)


async def test_a_responders_mission_follows_what_another_process_writes(url):
    async def incident():
        document = await ours.active_document("r")
        return document and parse_stored(document).incident_id

    async with opened(url) as ours, opened(url) as theirs:
        assert await incident() is None
        await theirs.put(mission("first"))
        assert await incident() == "first"
        await theirs.put(mission("second"))
        await theirs.put(mission("first", status="COMPLETED"))
        assert await incident() == "second"
        await theirs.clear()
        assert await incident() is None


async def test_look_ups_in_a_cache_share_one_pass_and_then_need_none(cache_url, monkeypatch):
    values, passes = RestCache.values, []
    monkeypatch.setattr(RestCache, "values", lambda cache: passes.append(cache) or values(cache))
    async with opened(cache_url) as ours, opened(cache_url) as theirs:
        await asyncio.gather(*(theirs.put(mission("i", responder)) for responder in "abc"), ours.put(mission("i", "d")))
        assert await ours.active_document("d") and not passes
        found = await asyncio.gather(*map(ours.active_document, ["a", "idle", "b", "a"]))
        assert [one and parse_stored(one).responder_id for one in found] == ["a", None, "b", "a"]
        assert await ours.active_document("c") and len(passes) == 1


async def test_tables_from_a_newer_version_are_refused(postgres_database):
    connection = await asyncpg.connect(postgres_database)
    async with opened(postgres_database) as store:
        await connection.execute("UPDATE store_versions SET version = 2; DROP TABLE missions")
        with pytest.raises(Unavailable):
            await store.get("i:r")
    await connection.close()
    with pytest.raises(ConfigError, match="Upgrade redrive"):
        async with opened(postgres_database):
            pass


async def test_entries_are_shared_with_the_java_client(cache_url):
    urls = [cache_url, with_encoding(f"{cache_url}-encoded")]
    ours, theirs = mission("ours é"), mission("theirs")
    for url in urls:
        async with opened(url) as store:
            await store.put(ours)

    names = [URL(url).name for url in urls]
    program = [*jvm(), "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8", Path(__file__).with_name("HotRod.java")]
    entries = ["theirs:r", json.dumps(command("theirs", id="m")), "junk", "{"]
    printed = subprocess.run([*program, cache_url, ",".join(names), *entries], capture_output=True, check=True).stdout
    seen = {(name, key): value for name, key, value in (line.split("\t") for line in printed.decode().splitlines())}

    for name, url in zip(names, urls, strict=True):
        assert parse_stored(seen[name, ours.key]) == ours
        async with opened(url) as store:
            assert await store.get("theirs:r") == theirs
            assert sorted(parse_stored(one).key for one in await documents(store)) == [ours.key, theirs.key]


class Relay:
    """Stands between the service and a server, and hangs up on everyone while it is not `open`."""

    open = False

    @asynccontextmanager
    async def to(self, url):
        async def pipe(reader, writer):
            with suppress(OSError):
                while (data := await reader.read(65536)) and self.open:
                    writer.write(data)
            writer.close()

        async def connect(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

        server = await asyncio.start_server(connect, "127.0.0.1", 0)
        self.url = str(URL(url).with_port(server.sockets[0].getsockname()[1]))
        try:
            yield self
        finally:
            server.close()


async def test_fault_10_a_lazy_start_waits_for_the_cache_and_serves_all_its_first_users(cache_url, make):
    async with Relay().to(cache_url) as relay:
        with pytest.raises(ConfigError, match=r"did not answer.*lazy"):
            async with make(relay.url).runtime:
                pass
        rig = make(relay.url, INFINISPAN_CACHE_CREATE_LAZY="true")
        async with rig.runtime:
            assert (await rig.http.get("/api/missions")).status_code == 503
            relay.open = True
            assert await asyncio.gather(*(rig.missions() for _ in range(10))) == [[]] * 10
            await rig.handle(COMMANDS, command())

            relay.open = False
            await rig.send(UPDATES, update("PICKEDUP"))
            await eventually(rig.runtime.held)
            relay.open = True
            await rig.idle()
    assert rig.events == ["MissionStartedEvent", "MissionPickedUpEvent"]


async def test_a_cache_that_was_deleted_is_an_outage_and_is_created_again(cache_url):
    async with opened(cache_url) as store:
        administer("DELETE", cache_url)
        with pytest.raises(Unavailable):
            await store.get("i:r")
        assert await store.get("i:r") is None


async def test_the_originals_settings_reach_the_first_server_that_answers(cache_url):
    url, client = URL(cache_url), "QUARKUS_INFINISPAN_CLIENT"
    async with Relay().to(cache_url) as closed:
        variables = {
            f"{client}_SERVER_LIST": f"127.0.0.1:{URL(closed.url).port};127.0.0.1:{url.port}",
            f"{client}_AUTH_USERNAME": url.user,
            "INFINISPAN_CACHE_NAME_MISSION": url.name,
        }
        async with opened(None, **variables, **{f"{client}_AUTH_PASSWORD": url.password}) as store:
            await store.put(mission())
        with pytest.raises(ConfigError, match="auth-password") as caught:
            async with opened(None, **variables, **{f"{client}_AUTH_PASSWORD": "SECRET"}):
                pass
    assert "SECRET" not in str(caught.value)
    async with opened(cache_url) as store:
        assert await store.get("i:r") == mission()


async def test_a_cache_that_stops_reading_a_large_mission_is_an_outage(monkeypatch):
    """Against a stand-in, which answers only that the cache exists."""

    async def freeze(reader, writer):
        with closing(writer):
            while await reader.read(4) == b"HEAD":
                await reader.readuntil(b"\r\n\r\n")
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
            await over.wait()

    over = asyncio.Event()
    monkeypatch.setattr("redrive_services.missions.stores.cache._UPLOAD_TIMEOUT", 0.2)
    async with await asyncio.start_server(freeze, "127.0.0.1", 0) as server:
        cache = Cache([f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"], "", "")
        try:
            async with open_cache(cache) as opened_cache, asyncio.timeout(30):
                with pytest.raises(Unavailable, match="did not answer"):
                    await opened_cache.put("i:r", bytes(2**25))
        finally:
            over.set()
