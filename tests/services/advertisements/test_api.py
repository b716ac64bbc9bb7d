import asyncio
import re
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock

import pytest

from redrive import ServiceOptions
from redrive_services.advertisements import service

ADS = "/api/v1/ads"
JSON = {"Content-Type": "application/json"}


async def add(client, title="Bicycle"):
    reply = await client.post(ADS, json={"title": title})
    assert reply.status_code == 201, reply.text
    return reply.json()


def refused(reply):
    """The status and message of an error, whose body must be in the contract's form."""
    error = reply.json()["error"]
    assert reply.headers["Content-Type"] == "application/json;charset=UTF-8"
    assert (error["status"], error["target"], len(error["details"])) == (reply.status_code, reply.request.url.path, 1)
    return reply.status_code, error["message"]


async def test_an_ad_is_created_read_updated_and_deleted(start, store, users):
    client = await start(store)
    created = await client.post(f"{ADS}/", json={"id": 0, "title": "Vélo 🚲'; --", "metadata": {"version": 9}, "x": 1})
    ad, path = created.json(), created.headers["Location"]
    assert (created.status_code, created.headers["Content-Type"]) == (201, "application/json;charset=UTF-8")
    assert (path, ad["title"]) == (f"{ADS}/{ad['id']}", "Vélo 🚲'; --")
    created_at = ad["metadata"]["createdAt"]
    assert ad["metadata"] == {"createdAt": created_at, "modifiedAt": None, "version": 1}
    assert re.fullmatch(r".*T[\d:]{8}\.\d{3}(Z|[+-]\d\d:\d\d)", created_at)
    assert abs(datetime.fromisoformat(created_at) - datetime.now(UTC)) < timedelta(minutes=10)
    assert (await client.get(f"{path}/")).json() == ad

    changed = (
        await client.put(path, json=ad | {"title": "x" * 255, "metadata": {"version": 1, "createdAt": 5}})
    ).json()
    assert (changed["title"], changed["metadata"]["version"]) == ("x" * 255, 2)
    assert changed["metadata"]["modifiedAt"] >= changed["metadata"]["createdAt"] == created_at
    assert (await client.get(path)).json() == changed

    assert (await client.delete(path)).status_code == 204
    assert [refused(await client.request(method, path))[0] for method in ("GET", "DELETE")] == [404, 404]
    assert users.calls == ["/api/v1.0/users/42"]


async def test_pages_are_in_order_and_linked_and_ids_are_never_reused(start, store):
    client = await start(store)
    assert (await client.get(ADS)).headers["Link"] == ""
    ads = [await add(client) for _ in range(41)]
    await client.put(f"{ADS}/{ads[0]['id']}", json=ads[0])
    pages = [await client.get(path) for path in (ADS, *(f"{ADS}/pages/{n}" for n in (1, 2, 2**63 - 1)))]
    assert [len(page.json()["value"]) for page in pages] == [20, 20, 1, 0]
    assert [ad["id"] for page in pages for ad in page.json()["value"]] == [ad["id"] for ad in ads]
    assert [page.headers["Link"] for page in pages[:3]] == [
        f'<{ADS}/pages/1>; rel="next"',
        f'<{ADS}/pages/0>; rel="previous", <{ADS}/pages/2>; rel="next"',
        f'<{ADS}/pages/1>; rel="previous"',
    ]
    await client.delete(f"{ADS}/{ads[-1]['id']}")
    assert "next" not in (await client.get(f"{ADS}/pages/1")).headers["Link"]
    assert (await client.delete(ADS)).status_code == 204
    assert (await client.get(ADS)).json() == {"value": []}
    assert (await add(await start(store)))["id"] > ads[-1]["id"]


async def test_a_delete_that_has_lost_its_id_deletes_nothing(start):
    client = await start()
    ad = await add(client)
    for ending in "/", "//", "/%20", "?id=7", "/?id=7":
        assert (await client.delete(ADS + ending)).status_code == 400
    assert (await client.get(ADS)).json() == {"value": [ad]}


async def test_of_racing_updates_one_wins_and_the_rest_conflict(start, store):
    client = await start(store)
    ad = await add(client)
    replies = await asyncio.gather(*(client.put(f"{ADS}/{ad['id']}", json=ad | {"title": str(n)}) for n in range(20)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 19
    assert (await client.get(f"{ADS}/{ad['id']}")).json() == min(replies, key=lambda reply: reply.status_code).json()


BAD_REQUESTS = [
    ("GET", "/-1", None, 400, "negative"),
    ("GET", "/abc", None, 400, "whole number"),
    ("GET", f"/{2**63}", None, 400, "64 bits"),
    ("GET", f"/{2**63 - 1}", None, 404, "no advertisement"),
    ("GET", "/pages/-1", None, 400, "negative"),
    ("GET", "/pages/1.5", None, 400, "whole number"),
    ("GET", "/1/2/3", None, 404, "Not Found"),
    ("DELETE", "/-1", None, 404, "no advertisement"),
    ("PATCH", "/1", b"{}", 405, "Not Allowed"),
    ("POST", "", b"{}", 400, "title"),
    ("POST", "", b'{"title": null}', 400, "title"),
    ("POST", "", b'{"title": " \\t", "id": 5}', 400, "title"),
    ("POST", "", b'{"title": ["a"]}', 400, "title"),
    ("POST", "", b'{"title": "%s"}' % (b"x" * 256), 400, "255"),
    ("POST", "", b'{"title": "a\\u0000"}', 400, "U+0000"),
    ("POST", "", b'{"title": "\\ud800"}', 400, "not valid JSON"),
    ("POST", "", b'{"title": "\xff"}', 400, "UTF-8"),
    ("POST", "", b'{"title": "a", "id": 4294967296}', 400, "Leave out the id"),
    ("POST", "", b'{"title": "a", "id": "x"}', 400, "id"),
    ("POST", "", b'{"title": "a", "metadata": null}', 400, "metadata"),
    ("POST", "", b"", 400, "needs a JSON body"),
    ("POST", "", b"null", 400, "object"),
    ("POST", "", b"[]", 400, "body: Expected `object`"),
    ("POST", "", b'{"title": ', 400, "not valid JSON"),
    ("POST", "", b"[" * 60_000, 400, "The body"),
    ("POST", "", b'{"title": "%s"}' % (b"x" * 70_000), 413, "65536 bytes"),
    ("PUT", "/1", b'{"title": "a"}', 400, "id must be 1"),
    ("PUT", "/9", b'{"id": 1, "title": "a"}', 400, "id must be 9"),
    ("PUT", "/9", b'{"id": 9}', 404, "no advertisement"),
    ("PUT", "/1", b'{"id": 1, "title": " ", "metadata": {"version": 1}}', 400, "title"),
    ("PUT", "/1", b'{"id": 1, "title": "a", "metadata": null}', 400, "metadata"),
    ("PUT", "/1", b'{"id": 1, "title": "a", "metadata": {"version": "x"}}', 400, "metadata.version: Expected"),
    ("PUT", "/1", b'{"id": 1, "title": "a"}', 409, "version"),
    ("PUT", "/1", b'{"id": 1, "title": "a", "metadata": {"version": 99999999999999999999999}}', 409, "version"),
]


async def test_a_bad_request_is_told_what_is_wrong_and_changes_nothing(start, store, users):
    client = await start(store)
    ad = await add(client)
    for method, path, body, status, words in BAD_REQUESTS:
        got, message = refused(await client.request(method, ADS + path, content=body, headers=JSON))
        assert (got, words in message) == (status, True), (method, path, body and body[:60], message)
    assert (await client.get(ADS)).json() == {"value": [ad]}
    assert len(users.calls) == 1


async def test_media_types_and_a_byte_order_mark(start):
    client = await start()
    for headers in ({}, {"Content-Type": "text/plain"}):
        assert refused(await client.post(ADS, content=b'{"title": "a"}', headers=headers))[0] == 415
    assert refused(await client.get(ADS, headers={"Accept": "application/xml"}))[0] == 406
    assert (await client.get(ADS, headers=[("Accept", "text/html"), ("Accept", "*/*")])).status_code == 200
    assert (await client.post(ADS, content=b'\xef\xbb\xbf{"title": "a"}\r\n', headers=JSON)).status_code == 201


async def test_a_body_of_unstated_length_is_limited_too(start):
    async def endless():
        while True:
            yield b" " * 4096

    assert refused(await (await start()).post(ADS, content=endless(), headers=JSON))[0] == 413


async def test_a_client_that_hangs_up_is_no_fault_on_the_server(users, caplog):
    web, send = service(ServiceOptions(store="sqlite:///ads.db")).web, AsyncMock()
    scope = {"type": "http", "method": "POST", "path": ADS, "headers": [(b"content-type", b"application/json")]}
    await web(scope, AsyncMock(return_value={"type": "http.disconnect"}), send)
    assert (send.call_args_list[0].args[0]["status"], caplog.messages) == (400, [])


async def test_a_fault_on_the_server_shows_no_internal_text(start, monkeypatch, caplog):
    client = await start()
    monkeypatch.setattr("redrive_services.advertisements.stores.sqlite._now", lambda: {}["secret"])
    reply = await client.post(ADS, json={"title": "a"})
    assert refused(reply)[0] == 500
    assert "secret" not in reply.text
    assert "secret" in caplog.text


@pytest.mark.parametrize(
    ("path", "text"), [("/", "ok"), ("/hello/<b>Zoë", "Welcome: <b>Zoë"), ("/instance-index", "Instance index: 3")]
)
async def test_text_routes(start, monkeypatch, path, text):
    monkeypatch.setenv("CF_INSTANCE_INDEX", "3")
    reply = await (await start()).get(path)
    assert (reply.text, reply.headers["Content-Type"].partition(";")[0]) == (text, "text/plain")


async def test_health_and_openapi(start):
    client = await start()
    assert (await client.get("/health")).json() == {"status": "UP"}
    paths = (await client.get("/openapi.json")).json()["paths"]
    assert paths[f"{ADS}/{{id}}"].keys() == {"get", "put", "delete"}
    assert paths[ADS]["post"]["responses"].keys() == {"201", "400", "403"}
    assert "requestBody" in paths[ADS]["post"]
