import json
import re

import httpx
import pytest

from tests.control.support import TOKEN, samples

APP = """
app = App("billing")

@app.consumer("orders", policy=Policy(Rule(ValueError, Retry(5, Backoff(3600)))))
async def bill(order: dict):
    if order["id"] < 0:
        raise ValueError("[red]negative\\x1b[2J")
"""


@pytest.fixture
def start(shell):
    def start(*arguments, orders=()):
        shell.write("shop.py", APP)
        shell.start("run", "shop:app", "--http", "0", *arguments)
        address = shell.wait_for(lambda: re.search(r"http://(127\.0\.0\.1:\d+)", shell.log()))[1]
        shell.wait_for(lambda: fetch(address, "/health/ready").status_code == 200)
        (shell.folder / "orders").write_text("".join(f'{{"id": {id}}}\n' for id in orders))
        return address

    return start


def fetch(address, path):
    return httpx.get(f"http://{address}{path}", trust_env=False, timeout=60)


def test_status_and_orders_need_no_set_up_on_one_machine(start, shell, call):
    address = start(orders=[-1, 2])
    call("publish", "orders", "orders", "--key", "id")

    def consumer():
        records = map(json.loads, call("status", "shop:app", "--json").stdout.splitlines())
        return next(record for record in records if record["kind"] == "consumer")

    (held,) = shell.wait_for(lambda: consumer()["held"])
    shown = call("status", "shop:app").stdout
    assert held["id"] in shown and "ValueError: [red]negative\\x1b[2J" in shown

    assert call("pause", "shop:app", "orders", "--reason", "a\nb").stdout == "orders.billing is paused.\n"
    assert "is paused by" in fetch(address, "/health/ready").json()["reasons"][0]
    assert "Resume it first" in call("retry-now", "shop:app", "--all").stderr
    assert call("resume", "shop:app").returncode == 0
    assert call("retry-now", "shop:app", held["id"].upper()).returncode == 0
    shell.wait_for(lambda: consumer()["held"][0]["tries"] == 2)

    assert "Add --yes" in call("dead-letter-now", "shop:app", held["id"]).stderr
    assert call("dead-letter-now", "shop:app", held["id"], "--yes").returncode == 0
    shell.wait_for(lambda: consumer()["settled"]["dead_lettered"] == 1)
    assert call("retry-now", "shop:app", held["id"]).returncode == 1


def test_one_address_answers_for_every_worker_and_takes_orders_with_the_token(start, shell, call, monkeypatch):
    monkeypatch.setenv("REDRIVE_CONTROL_TOKEN", TOKEN)
    address = start("--workers", "2", orders=range(200))
    call("publish", "orders", "orders", "--key", "id")

    def succeeded():
        return samples(fetch(address, "/metrics").text, "redrive_messages_total", outcome="succeeded")

    shell.wait_for(lambda: len(found := succeeded()) == 2 and sum(found) == 200)
    assert len(samples(fetch(address, "/metrics").text, "redrive_lag_messages")) <= 1

    monkeypatch.setenv("REDRIVE_CONTROL_TOKEN", TOKEN + "x")
    refused = call("pause", "shop:app", "--at", address)
    assert refused.returncode == 1 and "The token is not" in refused.stderr
    assert samples(fetch(address, "/metrics").text, "redrive_pause_seconds", cause="operator") == [0, 0]

    monkeypatch.setenv("REDRIVE_CONTROL_TOKEN", TOKEN)
    assert call("pause", "shop:app", "--at", address).stdout == "orders.billing is paused in 2 processes.\n"
    assert fetch(address, "/health/ready").status_code == 503
    assert fetch(address, "/health/live").status_code == 200


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["status"], 1, "No process of billing is running"),
        (["pause", "refunds"], 2, "Choose from orders.billing"),
        (["retry-now"], 2, "or else --all"),
        (["status", "--at", "127.0.0.1:1"], 2, "REDRIVE_CONTROL_TOKEN"),
        (["status", "--at", "127.0.0.1:port"], 2, "--at takes the address"),
        (["console", "--port", "70000"], 2, "--port must be"),
    ],
)
def test_a_command_that_cannot_work_says_why(shell, call, arguments, status, words):
    shell.write("shop.py", APP)
    result = call(arguments[0], "shop:app", *arguments[1:])
    assert result.returncode == status and words in result.stderr
