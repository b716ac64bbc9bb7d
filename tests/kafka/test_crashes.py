"""How unclean ends narrow down to one message. The engine's part is played here, and no broker is needed."""

import pytest
from msgspec.structs import replace

from redrive.brokers.kafka.cluster import Topic
from redrive.brokers.kafka.commits import checkpoint
from redrive.brokers.kafka.commits.crashes import Evidence
from redrive.brokers.kafka.commits.ledger import Ledger
from redrive.brokers.kafka.commits.starting import PartitionState, starting_points
from redrive.brokers.records import Delivery, Shard, Tries
from redrive.brokers.shared.history import restore

PARTITION = ("log", 0)


def hunt(length, killer, commit_every):
    """Runs until the killer has been charged three crashes. Returns the deaths and how many others were marked."""
    commit, marked = None, 0

    def store(ledger):
        point = ledger.checkpoint(length)
        return point.offset, checkpoint.write(point)[0]

    for deaths in range(20):
        state = PartitionState(Topic("log", "id", 12), "cluster", 0, length, commit, 0, 12)
        point = starting_points({PARTITION: state}, 64, pytest.fail)[PARTITION]
        ledger, shard = Ledger(point), Shard("log")
        fetched = [Delivery(shard, n, None, None, (), 0) for n in range(point.offset, length)]
        deliveries, histories = ledger.admit(fetched, {}, 0)
        for delivery, history in histories:
            restore(delivery, history)
        commit = store(ledger)
        for done, delivery in enumerate(deliveries, 1):
            if delivery.position == killer:
                if delivery.tries.crashes == 3:
                    return deaths, marked
                if delivery.suspect:
                    delivery.tries = Tries(crashes=delivery.tries.crashes + 1)
                    ledger.annotate(delivery)
                    commit = store(ledger)
                break
            del ledger.unfinished[delivery.position]
            marked += delivery.suspect
            if delivery.suspect or done % commit_every == 0:
                commit = store(ledger)
    return pytest.fail("The killer was never found")


@pytest.mark.parametrize(
    ("killer", "commit_every", "most_deaths", "most_marked"),
    [(0, 10**6, 5, 0), (80, 10**6, 5, 80), (2900, 1, 5, 0), (2900, 100, 5, 100), (2900, 10**6, 7, 2900)],
)
def test_the_killer_is_found_within_a_few_deaths(killer, commit_every, most_deaths, most_marked):
    deaths, marked = hunt(3000, killer, commit_every)
    assert 5 <= deaths <= most_deaths
    assert marked <= most_marked


def test_a_killer_behind_many_held_messages_is_suspected_though_every_run_finishes_others():
    held, killer = list(range(500)), 700
    point = checkpoint.Checkpoint(0, 600, held, evidence=Evidence("working"))
    for _ in range(2):
        commit = point.offset, checkpoint.write(point)[0]
        state = PartitionState(Topic("log", "id", 1), "cluster", 0, 3000, commit, 0, 1)
        point = starting_points({PARTITION: state}, 64, pytest.fail)[PARTITION]
        point.evidence = replace(point.evidence, state="working")
    assert killer < point.evidence.suspected < 3000
