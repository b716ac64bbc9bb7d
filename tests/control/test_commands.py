import json
import re

import httpx
import pytest

from tests.control.support import samples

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


def test_status_and_orders_need_only_the_broker(start, shell, call):
    address = start(orders=[-1, 2])
    call("publish", "orders", "orders", "--key", "id")

    def consumer():
        records = map(json.loads, call("status", "shop:app", "--json").stdout.splitlines())
        return next(record for record in records if record["kind"] == "consumer")

    (held,) = shell.wait_for(lambda: consumer()["held"])
    shown = call("status", "shop:app").stdout
    assert held["id"] in shown and "ValueError: [red]negative\\x1b[2J" in shown

    assert call("pause", "shop:app", "orders", "--reason", "a\nb").stdout == "orders.billing is paused.\n"
    assert "orders.billing: Paused by" in call("status", "shop:app").stdout
    assert fetch(address, "/health/ready").status_code == 200
    assert "Resume it first" in call("retry-now", "shop:app", "--all").stderr
    assert "Choose from orders.billing" in call("resume", "shop:app", "refunds").stderr
    assert call("resume", "shop:app").returncode == 0
    assert call("retry-now", "shop:app", held["id"].upper()).returncode == 0
    shell.wait_for(lambda: consumer()["held"][0]["tries"] == 2)

    assert "Add --yes" in call("dead-letter-now", "shop:app", held["id"]).stderr
    assert call("dead-letter-now", "shop:app", held["id"], "--yes").returncode == 0
    shell.wait_for(lambda: consumer()["settled"]["dead_lettered"] == 1)
    assert call("retry-now", "shop:app", held["id"]).returncode == 1
    assert "paused orders.billing: a\\nb" in call("dlq", "audit", "shop:app").stdout

    call("pause", "shop:app")
    shell.started[0].terminate()
    shell.started[0].wait(60)
    stopped = call("status", "shop:app")
    assert "orders.billing: Paused by" in stopped.stdout and "No process of billing is running" in stopped.stderr


def test_one_address_answers_for_every_worker(start, shell, call):
    address = start("--workers", "2", orders=range(200))
    call("publish", "orders", "orders", "--key", "id")

    def succeeded():
        return samples(fetch(address, "/metrics").text, "redrive_messages_total", outcome="succeeded")

    shell.wait_for(lambda: len(found := succeeded()) == 2 and sum(found) == 200)
    assert len(samples(fetch(address, "/metrics").text, "redrive_lag_messages")) <= 1

    shell.wait_for(lambda: call("status", "shop:app").stdout.count("ready") == 2)
    assert call("pause", "shop:app").stdout == "orders.billing is paused in 2 processes.\n"
    assert min(samples(fetch(address, "/metrics").text, "redrive_pause_seconds", cause="operator")) > 0


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["status"], 2, "broker.db does not exist"),
        (["retry-now"], 2, "or else --all"),
        (["console", "--port", "70000"], 2, "--port must be"),
    ],
)
def test_a_command_that_cannot_work_says_why(shell, call, arguments, status, words):
    shell.write("shop.py", APP)
    result = call(arguments[0], "shop:app", *arguments[1:])
    assert result.returncode == status and words in result.stderr
