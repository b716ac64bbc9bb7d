"""How `run` ends when a web application's lifespan does not go as planned."""

import pytest

SERVICE = """
app = App("shop")

@app.consumer("orders")
async def handle(body: dict): pass

async def web(scope, receive, send): {lifespan}

service = Service(app, web=web)
"""
STARTS = "await receive(); await send({'type': 'lifespan.startup.complete'}); await receive(); "


@pytest.mark.parametrize(
    ("lifespan", "outcome"),
    [
        ("raise OSError('no disk')", "did not start"),
        ("raise SystemExit('no disk')", "did not start"),
        (
            "await send({'type': 'lifespan.startup.failed', 'message': 'no disk'}); raise OSError('no disk')",
            "not start",
        ),
        (STARTS + "raise OSError('no disk')", "did not shut down"),
        (STARTS + "await send({'type': 'lifespan.shutdown.failed', 'message': 'no disk'})", "did not shut down"),
        ("pass", None),
    ],
    ids=["raises", "exits", "reports", "raises at the end", "reports at the end", "ignored"],
)
def test_a_failure_is_logged_once_and_ends_the_run(shell, lifespan, outcome):
    shell.write("shop.py", SERVICE.format(lifespan=lifespan))
    result = shell.run("run", "shop:service", "--http", "0", "--until-idle")
    assert result.returncode == (1 if outcome else 0)
    assert (outcome or "Stopped") in result.stderr
    assert sum("no disk" in str(record) for record in shell.records()) == (1 if outcome else 0)
