"""Who is alive, with clocks that differ, and the charts that heartbeats make."""

import pytest

from redrive import ConfigError
from redrive.brokers.port import Entry
from redrive.console.charts import Charts
from redrive.control import logs
from redrive.control.agent import Agent
from redrive.control.logs import Heartbeat, Order, Totals
from redrive.control.pauses import Pauses
from redrive.control.protocol import Request
from redrive.control.roster import Roster

NOW, HOUR = 1_800_000_000.0, 3600


def beat(run, ago, *, skew=0, rate=0, ended=False):
    answer, uptime = Agent("billing", None).report(), HOUR - ago
    answer.run = run
    totals = {"orders": Totals(round(rate * uptime), 0, 0, 7, "running")}
    return Heartbeat(run, NOW - ago + skew, uptime, totals, logs.pack(answer), ended=ended)


def listed(roster):
    found = roster.gathered()
    return [answer.run for answer in found.answers], [answer.run for answer in found.missing]


def test_a_silent_process_does_not_answer_and_is_then_forgotten_and_one_that_stopped_is_not_listed():
    now = NOW
    roster = Roster([beat("a", 2), beat("stopped", 1, ended=True)], lambda: now)
    assert not roster.in_doubt and listed(roster) == (["a"], [])
    now += 10
    assert listed(roster) == ([], ["a"]) and "Its last heartbeat was 12 s ago" in roster.gathered().silent[0]
    now += 300
    assert listed(roster) == ([], [])


@pytest.mark.parametrize("skew", [-HOUR, -20, 20, HOUR])
def test_a_process_with_a_wrong_clock_is_judged_by_whether_its_next_heartbeat_comes(skew):
    roster = Roster([beat("dead", 2, skew=skew), beat("alive", 1, skew=skew)], lambda: NOW)
    assert roster.in_doubt and roster.expected() == {"dead", "alive"}
    roster.hear(beat("alive", -2, skew=skew))
    roster.end_doubt()
    assert listed(roster)[0] == ["alive"] and roster.expected() == {"alive"}


def test_later_heartbeats_of_others_show_that_a_process_is_silent_with_no_wait():
    roster = Roster([beat("ahead", 61, skew=HOUR), *(beat("a", ago) for ago in range(60, -1, -3))], lambda: NOW)
    assert not roster.in_doubt and listed(roster) == (["a"], ["ahead"])
    assert roster.gathered().missing[0].last_heartbeat == 60


def test_the_charts_add_up_an_hour_of_processes_whose_clocks_differ():
    backlog = []
    for ago in range(HOUR, 2, -3):
        backlog += [beat("a", ago, rate=10), beat("b", ago, rate=5, skew=-HOUR)]
    roster, charts = Roster(backlog, lambda: NOW), Charts()
    roster.hear(beat("b", 0, rate=5, skew=-HOUR))
    charts.load((roster.time_of(each), each) for each in backlog)
    samples = list(charts.samples)
    assert samples[0].at < NOW - HOUR + 10 and samples[-1].at > NOW - 10 and len(samples) > 1000
    assert {(sample.points["orders"].succeeded, sample.points["orders"].lag) for sample in samples[1:]} == {(15, 7)}


def test_foreign_entries_are_skipped_and_a_newer_format_is_refused():
    ours = beat("a", 0)
    entries = [Entry(1, data) for data in (b"", b"{}", b"\x92\x01\x80", logs.encode(ours))]
    assert list(logs.decode(entries, Heartbeat)) == [ours]
    with pytest.raises(ConfigError, match="Upgrade redrive"):
        list(logs.decode([Entry(1, b"\x92\x02\x80")], Heartbeat))


def test_a_pause_of_the_app_holds_every_consumer_but_one_that_is_resumed_by_name():
    pauses = Pauses()
    for request in (Request("pause", "a", by="ann"), Request("pause", by="bob"), Request("resume", "b")):
        pauses.apply(Order("id", 0.0, request))
    assert (pauses.of("a").request.by, pauses.of("b"), pauses.of("added later").request.by) == ("ann", None, "bob")
    pauses.apply(Order("id", 0.0, Request("resume")))
    assert not pauses.of("a") and not pauses.of("added later")
