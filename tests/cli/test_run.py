import json
import re
import signal
import socket
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

SLOW = """
    app = App("billing", grace=600)

    @app.consumer("orders")
    async def bill(order: dict):
        Path("began").touch()
        while not Path("release").exists():
            await asyncio.sleep(0.01)
        with open("done", "a") as done:
            done.write("x")
"""
SERVICE = """
    def note(text):
        with open("steps", "a") as steps:
            print(text, file=steps)

    @asynccontextmanager
    async def lifespan():
        note("app up")
        yield
        note("app down")

    def service(options):
        async def web(scope, receive, send):
            if scope["type"] == "lifespan":
                await receive()
                scope["state"]["store"] = options.store
                note("web up")
                await send({"type": "lifespan.startup.complete"})
                await receive()
                note("web down")
                return await send({"type": "lifespan.shutdown.complete"})
            Path("began").touch()
            while not Path("release").exists():
                await asyncio.sleep(0.01)
            await send({"type": "http.response.start", "status": 200, "headers": []})
            await send({"type": "http.response.body", "body": scope["state"]["store"].encode()})
            note("answered")

        return Service(App("billing", lifespan=lifespan), web=web, http=("127.0.0.1", 1))
"""
ENDLESS = """
    async def web(scope, receive, send):
        if scope["type"] == "lifespan":
            for step in "startup", "shutdown":
                await receive()
                await send({"type": f"lifespan.{step}.complete"})
            return
        Path(scope["method"]).touch()
        while (await receive())["more_body"]:
            pass
        await send({"type": "http.response.start", "status": 200, "headers": []})
        while True:
            await send({"type": "http.response.body", "body": bytes(2**20), "more_body": True})

    service = Service(App("billing", grace=600), web=web)
"""


@pytest.fixture
def publish(call):
    def publish(*orders):
        Path("orders.jsonl").write_text("\n".join(map(json.dumps, orders)))
        assert call("publish", "orders", "orders.jsonl", "--key", "id").returncode == 0

    return publish


def port_of(shell):
    return int(shell.wait_for(lambda: re.search(r"http://127\.0\.0\.1:(\d+)", shell.log()))[1])


def ask(port, path, method="GET"):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request(method, path)
    return connection


def get(port, path):
    connection = ask(port, path)
    response = connection.getresponse()
    answer = response.status, json.loads(response.read())
    connection.close()
    return answer


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_handler_finish_and_settle(shell, publish, number):
    shell.write("shop.py", SLOW)
    publish({"id": 1})
    process = shell.start("run", "shop:app")
    shell.wait_for(Path("began").exists)
    process.send_signal(number)
    shell.wait_for(lambda: "Stopping" in shell.log())
    time.sleep(0.3)  # Time to cancel the handler wrongly.
    Path("release").touch()
    assert process.wait(60) == 0
    assert Path("done").read_text() == "x"
    assert shell.run("run", "shop:app", "--until-idle").returncode == 0
    assert Path("done").read_text() == "x"


def test_a_second_signal_exits_even_when_the_loop_is_blocked(shell, publish):
    shell.write("shop.py", SLOW.replace("await asyncio.sleep", "time.sleep"))
    publish({"id": 1})
    process = shell.start("run", "shop:app")
    shell.wait_for(Path("began").exists)
    shell.wait_for(lambda: process.terminate() or time.sleep(0.1) or process.poll() is not None)
    assert process.returncode == 128 + signal.SIGTERM


def test_health_is_served_and_a_signal_obeyed_while_the_broker_is_away(shell, refused_port):
    shell.write("shop.py", SLOW)
    process = shell.start("run", "shop:app", "--http", "0", "--broker", f"amqp://me:hunter2@127.0.0.1:{refused_port}")
    port = port_of(shell)
    shell.wait_for(lambda: "Trying again" in shell.log())
    status, ready = get(port, "/health/ready")
    assert status == 503
    assert f"127.0.0.1:{refused_port}" in ready["reasons"][0]
    assert get(port, "/health/live") == (200, {"status": "ok", "reasons": []})
    for path, status in ("/health/live", 200), ("/health/ready", 503):
        with closing(ask(port, path, "HEAD")) as connection:
            assert connection.getresponse().status == status
    assert get(port, "/other")[0] == 404
    process.terminate()
    assert process.wait(60) == 0
    assert "hunter2" not in shell.log() + str(ready)
    assert "Traceback" not in shell.log()


def test_a_service_starts_and_ends_in_order_and_finishes_its_requests(shell):
    shell.write("shop.py", SERVICE)
    process = shell.start("run", "shop:service", "--http", "0", "--store", "the-store")
    port = port_of(shell)
    shell.wait_for(lambda: get(port, "/health/ready")[0] == 200)
    request = ask(port, "/private-path")
    shell.wait_for(Path("began").exists)
    process.terminate()
    shell.wait_for(lambda: get(port, "/health/ready")[0] == 503)
    assert get(port, "/late")[0] == 503
    Path("release").touch()
    assert request.getresponse().read() == b"the-store"
    request.close()
    assert process.wait(60) == 0
    assert Path("steps").read_text().splitlines() == ["app up", "web up", "answered", "web down", "app down"]
    assert "private-path" not in shell.log()


def test_clients_that_stop_reading_or_sending_do_not_hold_up_a_shutdown(shell):
    shell.write("shop.py", ENDLESS)
    process = shell.start("run", "shop:service", "--http", "0")
    port = port_of(shell)
    shell.wait_for(lambda: get(port, "/health/ready")[0] == 200)
    with closing(ask(port, "/")), socket.create_connection(("127.0.0.1", port)) as uploader:
        uploader.sendall(b"POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: 9\r\n\r\nhalf")
        shell.wait_for(lambda: Path("GET").exists() and Path("POST").exists())
        process.terminate()
        assert process.wait(60) == 0
    assert "Traceback" not in shell.log()


def test_a_service_that_needs_no_broker_to_answer_does_not_wait_for_it(shell, refused_port):
    shell.write("shop.py", SERVICE.replace("web=web", "web=web, web_needs_broker=False"))
    Path("release").touch()
    broker = f"amqp://127.0.0.1:{refused_port}"
    process = shell.start("run", "shop:service", "--http", "0", "--store", "7", "--broker", broker)
    port = port_of(shell)
    shell.wait_for(lambda: "Trying again" in shell.log())
    assert (get(port, "/cases"), get(port, "/health/ready")[0]) == ((200, 7), 503)
    process.terminate()
    assert process.wait(60) == 0
    assert Path("steps").read_text().splitlines() == ["web up", "answered", "web down"]


def test_a_port_in_use_is_named(shell):
    shell.write("shop.py", SLOW)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = shell.run("run", "shop:app", "--http", str(port))
    assert result.returncode == 2
    assert result.stderr.startswith(f"Error: Cannot listen on 127.0.0.1:{port}: Address already in use.")


def test_max_wait_gives_up_and_lists_what_is_held(shell, publish):
    shell.write(
        "shop.py",
        """
        app = App("billing")

        @app.consumer("orders")
        async def bill(order: dict):
            raise ConnectionError("payments is down")
        """,
    )
    publish({"id": 1}, {"id": 1})
    for patience in ("1", "10", "60"):  # On a busy machine, the first try may not have begun in time.
        result = shell.run("run", "shop:app", "--until-idle", "--max-wait", patience)
        assert result.returncode == 4
        if "is held" in result.stderr:
            break
    assert re.search(r"is held after \d+ tr\w+, with 1 queued behind it: ConnectionError: payments", result.stderr)


def test_a_stop_rule_has_its_own_status(shell, publish):
    shell.write(
        "shop.py",
        """
        app = App("billing")

        @app.consumer("orders", policy=Policy(Rule(KeyError, Stop())))
        async def bill(order: dict):
            order["pence"]
        """,
    )
    publish({"id": 1})
    result = shell.run("run", "shop:app")
    assert result.returncode == 5
    assert result.stderr.endswith("left unsettled: KeyError: 'pence'\n")


def test_a_stuck_thread_does_not_keep_the_process(shell, publish):
    shell.write(
        "shop.py",
        """
        from concurrent.futures import ThreadPoolExecutor
        app = App("billing")

        @app.consumer("orders", timeout=0.1)
        def bill(order: dict):
            ThreadPoolExecutor().submit(time.sleep, 3600).result()  # Python joins this one as it exits.
        """,
    )
    publish({"id": 1})
    result = shell.run("run", "shop:app")
    assert result.returncode == 7
    assert "is stuck" in result.stderr.splitlines()[-1]


LOGGING = """
    import structlog
    logging.basicConfig()
    app = App("billing")

    @app.consumer("orders", policy=Policy(Rule(ValueError, DeadLetter())))
    async def bill(order: dict):
        logging.getLogger("shop").info("calling %s", "http://me:hunter2@host/", extra={"order": 1})
        structlog.get_logger("shop").warning("by structlog 100%", order=2)
        logging.getLogger("shop").debug("too fine")
        try:
            raise ValueError("\\x1b[2J\\nforged")
        except ValueError:
            logging.getLogger("shop").exception("\\x1b[2Joops")
            raise
"""


def test_logs_off_a_terminal_are_json_with_fields_and_hold_the_handlers_own(shell, publish):
    shell.write("shop.py", LOGGING)
    publish({"id": 1})
    assert shell.run("run", "shop:app", "--until-idle").returncode == 0
    records = shell.records()
    assert len(records) == len(shell.log().splitlines())
    own = [(record["level"], record["event"], record.get("order")) for record in records if record["logger"] == "shop"]
    assert own == [
        ("info", "calling http://***@host/", 1),
        ("warning", "by structlog 100%", 2),
        ("error", "\x1b[2Joops", None),
    ]
    (gave_up,) = [record for record in records if record.get("kind") == "GaveUp"]
    assert (gave_up["consumer"], gave_up["tries"], gave_up["error_type"]) == ("orders.billing", 1, "ValueError")


def test_text_logs_obey_the_level_and_hold_no_control_codes(shell, publish):
    shell.write("shop.py", LOGGING)
    publish({"id": 1})
    log = shell.run("run", "shop:app", "--until-idle", "--log-format", "text", "--log-level", "error").stderr
    assert "failed after 1 try and was dead-lettered: ValueError: \\x1b[2J\\nforged" in log
    assert "\x1b" not in log
    assert "\nforged" not in log
    assert "structlog" not in log


def test_an_error_in_the_lifespan_says_where(shell):
    shell.write("shop.py", SERVICE.replace('note("app up")', "1 / 0"))
    result = shell.run("run", "shop:service", "--http", "0", "--log-level", "error")
    assert result.returncode == 1
    assert re.fullmatch(
        r"Error: Running .* ZeroDivisionError: division by zero\n  at shop.py:12: 1 / 0\n", result.stderr
    )


def test_topology_check_creates_nothing(shell, call):
    shell.write("shop.py", SLOW)
    assert shell.run("run", "shop:app", "--until-idle", "--topology", "check").returncode == 2
    assert call("topology", "shop:app", "check").returncode != 0
