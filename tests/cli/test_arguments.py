"""Targets, options, and what a mistake in them looks like."""

import subprocess
import sys

import pytest

from redrive.cli.parameters import client_options, http_address

SHOP = """
    app = App("billing")
    empty = App("empty")
    number = 7

    @app.consumer("orders")
    async def bill(order: dict): ...

    def build():
        return app
"""


@pytest.mark.parametrize("target", ["shop:app", "shop.py:app", "shop:build", "sub/store.py:app", "pack/inner.py:app"])
def test_forms_of_target(shell, call, target):
    shell.write("shop.py", SHOP)
    shell.write("sub/store.py", SHOP)
    shell.write("pack/__init__.py", SHOP)
    shell.write("pack/inner.py", "from . import app")
    assert "orders.billing.error" in call("topology", target, "print").stdout


def test_a_bundled_service_is_found_by_name(shell, call, monkeypatch):
    shell.write("extra/__init__.py", "")
    shell.write("extra/gift_shop/__init__.py", SHOP + "\n    def service(options):\n        return Service(app)")
    monkeypatch.setattr("redrive_services.__path__", [str(shell.folder / "extra")])
    assert "orders.billing.error" in call("topology", "gift-shop", "print").stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("explain shop", "as in shop:app"),
        ("explain shap:app", "There is no module 'shap'"),
        ("explain shap.py:app", "There is no Python file shap.py"),
        ("explain json.py:app", "Rename the file"),
        ("explain shop:ap", "Did you mean shop:app"),
        ("explain shop:", "must be module:app"),
        ("explain shop:number", "a value of type int"),
        ("explain shop:App", "shop:App is a class"),
        ("retry-now shop:app orders[4]@2", "Give its id, from the first column"),
        ("explain shop:bill", "Name a redrive App"),
        ("dlq list shop:empty", "has no consumers"),
        ("explain needy:app", "No module named 'not_installed'\n  at needy.py:5: import not_installed"),
        ("explain typo:app", "SyntaxError: invalid syntax\n  at typo.py:5: x = = 1"),
        ("explain unwise:app", "it has no steps. Add one, such as Retry(3) or DeadLetter().\n  at unwise.py:5: Rule("),
        ("dlq list shop:app --broker redis://me:hunter2@host", "unknown scheme 'redis'"),
        ("dlq list shop:app --option hunter2", "--option must be KEY=VALUE"),
        ("dlq list shop:app --option leese=1", "has no option 'leese'"),
        ("dlq list shop:app --broker nowhere", "amqp://HOST:PORT"),
        ("dlq list shop:app --broker sqlite:///~nobody-at-all/a.db", "~nobody-at-all does not exist"),
        ("run shop:app --max-wait 1", "--max-wait limits --until-idle"),
        ("run shop:app --until-idle --max-wait=-1", "--max-wait must be"),
        ("run shop:app --http 99999", "--http takes [HOST:]PORT"),
        ("run shop:app --until-idel", "See `redrive run --help`"),
        ("publish orders missing.jsonl", "Cannot read missing.jsonl: No such file"),
        ("publish orders --kee", "--kee"),
    ],
)
def test_a_mistake_gets_one_message(shell, call, arguments, complaint):
    sources = {"shop": SHOP, "json": "", "needy": "import not_installed", "typo": "x = = 1", "unwise": "Rule(KeyError)"}
    for name, source in sources.items():
        shell.write(f"{name}.py", source)
    result = call(*arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("Error: ", 0, 7)) == (2, "", 1)
    assert complaint in result.stderr
    assert "Traceback" not in result.stderr
    assert "hunter2" not in result.stderr


def test_there_is_no_default_broker(shell, call, monkeypatch):
    monkeypatch.delenv("REDRIVE_BROKER")
    result = call("publish", "orders")
    assert result.returncode == 2
    assert "sqlite:///redrive.db" in result.stderr


def test_options_come_from_the_environment_and_the_command_line_wins(shell, monkeypatch):
    monkeypatch.setenv("REDRIVE_OPTION_SECRET", "sasl.password= 007=x")
    monkeypatch.setenv("REDRIVE_OPTION", "a=1")
    assert client_options(["a=2"]) == {"sasl.password": " 007=x", "a": "2"}


def test_http_is_on_loopback_unless_a_host_is_named():
    assert [http_address(text) for text in ("80", ":80", "[::1]:80")] == [("127.0.0.1", 80)] * 2 + [("::1", 80)]


def test_help_imports_no_command():
    code = "import sys, redrive.cli as cli; cli.execute(['--help']); print(*sys.modules)"
    text = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    loaded = text.splitlines()[-1].split()
    assert "Publish JSON Lines" in text
    assert not [name for name in loaded if name.startswith(("redrive.cli.commands", "redrive_services.", "structlog"))]
