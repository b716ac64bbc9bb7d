import os
import subprocess
import sys
from pathlib import Path

import pytest

from tools.chaos.sites import BROKERS, KAFKA_CLUSTER

ROOT = Path(__file__).parents[2]

# Drops one message, and lets another be overtaken by the next of its key.
BROKEN_ENGINE = """
import asyncio
from redrive import consumer
from redrive.engine import engine

ran = set()

def handler_call(*arguments, sound=engine.handler_call):
    call = sound(*arguments)

    async def broken(delivery):
        if delivery.body == b"1234":
            return
        while delivery.body == b"7" and b"507" not in ran and delivery.shard.owned:
            await asyncio.sleep(0.01)
        await call(delivery)
        ran.add(delivery.body)

    return broken

consumer.Consumer.lane_finder = lambda _: lambda _: None
engine.handler_call = handler_call
"""

# Lets a key go on past its dead letter, so that the replay comes too late.
ENGINE_THAT_NEVER_PARKS = """
from redrive.engine.parking.parked import ParkedLanes

ParkedLanes.would_block = lambda *_: False
"""


def chaos(*arguments, **environment):
    command = [sys.executable, "-m", "tools.chaos", *arguments]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    rows = [line.strip().rpartition(" ") for line in result.stdout.splitlines()]
    return result, {name.strip(): count for name, _, count in rows}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("broker", BROKERS)
def test_a_short_run_balances(broker):
    # SQLite's first seven faults include each of an operator's commands.
    faults = 7 if broker == "sqlite" else 3
    result, ledger = chaos(broker, "--messages=10000", f"--faults={faults}", "--workers=2", "--seed=1")
    assert result.returncode == 0, result.stdout + result.stderr
    assert (ledger["published"], ledger["handled"]) == ("10,000", f"{10_000 - int(ledger['discarded']):,}")
    assert int(ledger["dead lettered"]) >= 5


@pytest.mark.parametrize(
    ("engine", "lost"), [(BROKEN_ENGINE, "1"), (ENGINE_THAT_NEVER_PARKS, "0")], ids=["drops one", "never parks"]
)
def test_a_broken_engine_is_caught(tmp_path, engine, lost):
    (tmp_path / "sitecustomize.py").write_text(engine)
    result, ledger = chaos(
        "sqlite", "--messages=3000", "--faults=0", "--workers=1", PYTHONPATH=str(tmp_path), TMPDIR=str(tmp_path)
    )
    assert result.returncode == 1 and "does NOT balance" in result.stdout
    assert ledger["lost"] == lost and ledger["reordered"] != "0"


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_run_on_a_kafka_cluster_that_loses_nodes_balances():
    result, _ = chaos(KAFKA_CLUSTER, "--messages=30000", "--faults=4", "--workers=2", "--rate=500")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "node killed" in result.stdout and "node frozen" in result.stdout


@pytest.mark.soak
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("broker", BROKERS)
def test_a_million_messages_and_a_hundred_faults_balance(broker):
    result, _ = chaos(broker, "--messages=1000000", "--faults=100", "--rate=3000")
    assert result.returncode == 0, result.stdout + result.stderr
