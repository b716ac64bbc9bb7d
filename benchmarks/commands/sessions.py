"""What a user types, in turn. Each function is a contender's entry."""

import json
import signal
import subprocess
import sys
import time
import urllib.parse
import urllib.request

from benchmarks.commands.shell import REDRIVE, TARGET, timing

_BRIEF = 3
_REQUESTS = 100


def start_up(job, meter):
    with timing(job, meter) as shell:
        for figure, arguments in job["commands"].items():
            shell.run(sys.executable, *arguments)  # Compiles what has no bytecode yet.
            shell.time(figure, sys.executable, *arguments, times=5)


def publish(job, meter):
    with timing(job, meter) as shell:
        command = ("publish", job["run"], job["file"], "--key", "customer")
        shell.time("publish", *REDRIVE, *command, says=f"Published {job['size']:,} message")


def set_up(job, meter):
    with timing(job, meter) as shell:
        shell.time("explain", *REDRIVE, "explain", TARGET, says="dead-lettered to", times=_BRIEF)
        shell.time("print", *REDRIVE, "topology", TARGET, "print", says=job["run"], times=_BRIEF)
        shell.time("apply", *REDRIVE, "topology", TARGET, "apply", says="in place")
        shell.time("check", *REDRIVE, "topology", TARGET, "check", says="in place")
        shell.time("idle_run", *REDRIVE, "run", TARGET, "--until-idle")


def control(job, meter):
    with timing(job, meter) as shell:
        shell.run(*REDRIVE, "publish", job["run"], job["file"], "--key", "number")
        with shell.started(*REDRIVE, "run", TARGET):
            held = _until_all_are_held(shell, job["size"])
            shell.time("status", *REDRIVE, "status", TARGET, says="more, held for less time", times=_BRIEF)
            shell.time("pause", *REDRIVE, "pause", TARGET, says="is paused")
            shell.time("resume", *REDRIVE, "resume", TARGET, says="is resumed")
            shell.time("dead_letter", *REDRIVE, "dead-letter-now", TARGET, held[0]["id"], "--yes")
            shell.time("retry_all", *REDRIVE, "retry-now", TARGET, "--all")


def _until_all_are_held(shell, count):
    while True:
        try:
            shell.run(*REDRIVE, "status", TARGET, "--json")
        except RuntimeError:  # The app has yet to start.
            continue
        for record in map(json.loads, shell.lines()):
            if record.get("held_count") == count:
                return record["held"]


def letters(job, meter):
    size = job["size"]
    with timing(job, meter) as shell:
        shell.time("list", *REDRIVE, "dlq", "list", TARGET, "--limit", "20", says=f"{size:,} dead letter")
        shell.time("export", *REDRIVE, "dlq", "export", TARGET)
        for exported, line in enumerate(shell.lines(), 1):
            if exported == size:
                last = json.loads(line)["id"]
        if exported != size:
            raise RuntimeError(f"{exported:,} of {size:,} letters were exported.")
        shell.time("show_last", *REDRIVE, "dlq", "show", TARGET, last, says="Traceback")
        shell.time("discard", *REDRIVE, "dlq", "discard", TARGET, "--all", "--yes", says=f"Discarded {size:,} dead")


def console(job, meter):
    with timing(job, meter) as shell:
        began = time.perf_counter()
        with shell.started(sys.executable, "-u", *REDRIVE[1:], "console", TARGET, stdout=subprocess.PIPE) as process:
            address, token = next(line for line in process.stdout if b"#token=" in line).decode().split("/#token=")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def ask(path, body=None):
                headers = {"Authorization": f"Bearer {token.strip()}"}
                with opener.open(urllib.request.Request(f"{address.strip()}/api/{path}", body, headers)) as reply:
                    return json.load(reply)

            def lap(figure, times=1):
                nonlocal began
                shell.note(figure, ((now := time.perf_counter()) - began) / times)
                began = now

            ask("state")
            lap("start")
            survey = f"surveys/{ask('surveys', b'{}')['id']}"
            while not (page := ask(survey))["done"]:
                time.sleep(0.05)
            lap("survey")
            if page["total"] != job["size"]:
                raise RuntimeError(f"The console found {page['total']:,} of {job['size']:,} letters.")
            for _ in range(_REQUESTS):
                newest = ask(f"{survey}?cause={page['causes'][0]['id']}")["lines"][0]
            lap("page", _REQUESTS)
            ask(f"letter?{urllib.parse.urlencode({'id': newest['id'], 'consumer': newest['consumer']})}")
            lap("letter")
            for _ in range(_REQUESTS):
                ask("state")
            lap("state", _REQUESTS)
            process.send_signal(signal.SIGINT)
            shell.wait_for(process)
            lap("stop")


def demo(job, meter):
    with timing(job, meter) as shell:
        shell.time("demo", *REDRIVE, "demo", says="It balances")
