from contextlib import ExitStack, contextmanager, nullcontext
from tempfile import NamedTemporaryFile

from benchmarks.commands.shop import sources
from benchmarks.deadletters.suite import filled, remove
from benchmarks.harness import Contender, Row, Suite, Target
from benchmarks.harness.data import orders

_BROKERS = {"sqlite": "SQLite", "kafka": "Kafka", "rabbitmq": "RabbitMQ"}
_SESSIONS = "benchmarks.commands.sessions"
# Among ten times as many, each item may take this many times as long.
_SLOWER = 1.3
_BOUNDED = 300


def prepare(quick):
    """A session ticks when it begins and when it ends."""
    return nullcontext({"quick": quick, "count": 2, "seconds": 120})


@contextmanager
def stage(job):
    """A broker that has the first consumer's topology, unless the job is to create it, and what else the job names."""
    if job["quick"] and job["size"] >= 10_000:
        job["size"] //= 10
    job["letters"] = job["size"] if job.get("dead") else 0
    with ExitStack() as stack:
        stack.enter_context(filled(job))
        if "consumers" in job:
            job["run"] = f"{(stocked := job['run'])}-new"
            stack.callback(job.update, run=stocked)
            for source in sources(job):
                stack.callback(remove, job | {"run": source})
        if "line_bytes" in job:
            file = stack.enter_context(NamedTemporaryFile(suffix=".jsonl"))
            for _, body in orders(job["size"]):
                padding = b"x" * (job["line_bytes"] - len(body))
                file.write(body[:-2] + padding + b'"}\n')
            file.flush()
            job["file"] = file.name
        yield


def sized(name, title, kind, session, jobs, growing=(), steady=()):
    """`jobs` has "usual" and "tenfold" among its keys. `growing` figures are of work on every item, `steady` on one."""
    contenders = [Contender(label, f"{_SESSIONS}:{session}", {"kind": kind, **job}) for label, job in jobs.items()]
    limits = dict.fromkeys(growing, 10 * _SLOWER) | dict.fromkeys(steady, _SLOWER)
    targets = [Target("tenfold", "usual", at_most=most, figure=f"{figure}_ms") for figure, most in limits.items()]
    targets.append(Target("tenfold", at_most=_BOUNDED, figure="peak_mb"))
    servers = [] if kind == "sqlite" else [kind]
    return Row(f"{name}-{kind}", f"{_BROKERS[kind]}: {title}", prepare, contenders, targets, stage, servers=servers)


def sizes(usual, *, least=None, **job):
    named = {"least": least, "usual": usual, "tenfold": 10 * usual}
    return {label: {"size": size, **job} for label, size in named.items() if size}


def start_up():
    ours = {
        "import": ["-c", "import redrive"],
        "names": ["-c", "from redrive import App, Policy, Guard"],
        "help": ["-m", "redrive", "--help"],
    }
    theirs = {
        "import": ["-c", "import faststream"],
        "names": ["-c", "from faststream import FastStream"],
        "help": ["-m", "faststream", "--help"],
    }
    commands = {"redrive": ours, "faststream": theirs, "python": {"import": ["-c", "pass"]}}
    return Row(
        "start",
        "Importing the package, importing its main names, and --help, with compiled bytecode",
        prepare,
        [Contender(name, f"{_SESSIONS}:start_up", {"commands": own}) for name, own in commands.items()],
        [Target("redrive", "faststream", at_most=0.5, figure=f"{figure}_ms") for figure in ours],
    )


def rows_on(kind):
    consumers = {label: job | {"consumers": job["size"]} for label, job in sizes(1).items()}
    return [
        sized(
            "publish",
            "publish 1, 100,000 and 1,000,000 lines of 330 bytes, with a key",
            kind,
            "publish",
            sizes(100_000, least=1, line_bytes=0),
            ["publish"],
        ),
        sized(
            "large",
            "publish 20 and 200 lines of 900 kB, with a key",
            kind,
            "publish",
            sizes(20, line_bytes=900_000),
            ["publish"],
        ),
        sized(
            "set-up",
            "explain, topology, and run --until-idle with nothing to do, for 1 and 10 consumers",
            kind,
            "set_up",
            consumers,
            ["explain", "print", "apply", "check", "idle_run"],
        ),
        sized(
            "letters",
            "dlq list, export, show and discard, of 10,000 and 100,000 dead letters",
            kind,
            "letters",
            sizes(10_000, dead=True),
            ["list", "export", "discard"],
            ["show_last"],
        ),
    ]


SUITE = Suite(
    [
        start_up(),
        *(row for kind in _BROKERS for row in rows_on(kind)),
        sized(
            "control",
            "status and each order, to a process that holds 10,000 and 100,000 failed messages",
            "sqlite",
            "control",
            sizes(10_000, line_bytes=0),
            ["retry_all"],
            ["status", "pause", "resume", "dead_letter"],
        ),
        Row("demo", "redrive demo, whose outage lasts 3 s", prepare, [Contender("demo", f"{_SESSIONS}:demo")]),
    ],
    packages=["faststream", "cyclopts"],
)
