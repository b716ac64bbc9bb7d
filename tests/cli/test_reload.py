"""`redrive run --reload`."""

import signal
from contextlib import suppress

import psutil
import pytest

APP = """
import subprocess

@asynccontextmanager
async def lifespan():
    await app.publish("orders", "VERSION")
    yield

app = App("shop", lifespan=lifespan)

@app.consumer("orders")
async def handle(body: str):
    if body == "one":
        subprocess.Popen(["sleep", "600"])
    Path(f"began-{body}").touch()
    while not Path("finish").exists():
        await asyncio.sleep(0.01)
    with open("handled", "a") as handled:
        print(body, "by VERSION", file=handled)
"""


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def start(shell, version, *options):
    shell.write("shop.py", APP.replace("VERSION", version))
    reloader = shell.start("run", "shop:app", "--reload", *options, stdout=None)
    shell.wait_for((shell.folder / f"began-{version}").exists)
    return reloader, psutil.Process(reloader.pid).children(recursive=True)


def test_a_change_drains_the_app_and_a_syntax_error_is_survived(shell):
    reloader, family = start(shell, "one")
    shell.write("shop.py", "def broken(:")
    shell.wait_for(lambda: "Restarting, since" in shell.log())
    (shell.folder / "finish").touch()
    shell.wait_for(lambda: "SyntaxError" in shell.log() and "starts again when a file changes" in shell.log())
    shell.wait_for(lambda: have_ended(family))

    shell.write("next.txt", APP.replace("VERSION", "two"))
    (shell.folder / "next.txt").rename(shell.folder / "shop.py")
    shell.wait_for((shell.folder / "began-two").exists)
    family = psutil.Process(reloader.pid).children(recursive=True)
    reloader.send_signal(signal.SIGINT)
    assert reloader.wait(60) == 0, shell.log()
    assert have_ended(family)
    assert (shell.folder / "handled").read_text().splitlines()[:2] == ["one by one", "two by two"]


@pytest.mark.parametrize("options", [(), ("--workers", "1")], ids=["alone", "workers"])
def test_the_app_drains_when_the_reloader_is_killed(shell, options):
    reloader, family = start(shell, "two", *options)
    reloader.kill()
    (shell.folder / "finish").touch()
    shell.wait_for(lambda: have_ended(family))
    assert (shell.folder / "handled").read_text() == "two by two\n"


def test_reload_and_until_idle_are_refused_together(call):
    assert "Leave one out" in call("run", "shop:app", "--reload", "--until-idle").stderr
