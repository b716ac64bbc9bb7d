"""One line for each message that had trouble, and three kinds of line for an outage."""

import logging

import pytest

from redrive import DeadLetter, Ignore, Invalid, Retry, RetryLater, Rule


def test_success_is_silent(start, log):
    kit = start(keys="abc")
    kit.run_until_idle()
    kit.stop()
    assert len(kit.tries) == 3 and not log()


@pytest.mark.parametrize(
    ("ending", "failures", "line"),
    [
        (DeadLetter(), 4, "INFO in.app.retry[1]@1 succeeded after 5 tries"),
        (DeadLetter(), 2, "INFO in[0]@0 succeeded after 3 tries. Before that: ValueError: no"),
        (DeadLetter(), 5, "ERROR in.app.retry[1]@1 failed after 5 tries and was dead-lettered: ValueError: no"),
        (
            Invalid(),
            5,
            "WARNING in.app.retry[1]@1 failed after 5 tries and was set aside as invalid: ValueError: no",
        ),
        (Ignore(), 5, "WARNING in.app.retry[1]@1 failed after 5 tries and was ignored: ValueError: no"),
    ],
)
def test_a_message_gets_one_summary(start, log, ending, failures, line):
    kit = start(Rule(ValueError, Retry(2), RetryLater(2, 5), ending), keys="a")
    kit.fail(ValueError("no"), times=failures)
    kit.run_until_idle()
    assert log() == [line]


def test_the_summary_of_a_killer_counts_its_crashes(start, log):
    kit = start(keys="a")
    kit.crash()
    kit.run_until_idle()
    marked, *alone, line = log()
    assert marked.startswith("WARNING Some messages of in.app, such as in[0]@0, were unfinished at two unclean ends")
    assert alone == ["WARNING in[0]@0 was running when a process died, so it runs alone and all others wait."] * 2
    assert line.startswith("ERROR in[0]@0 failed after 3 tries and was dead-lettered: Crashed: The process died")


def test_an_outage_is_logged_at_its_start_every_five_minutes_and_at_its_end(start, log):
    kit = start(keys="abcdefgh")
    kit.fail(ConnectionError("refused"), duration=700)
    kit.run_until_idle()
    text = "in.app is paused, and probes with one message at a time until one succeeds. The last error: "
    text += "ConnectionError: refused"
    assert log()[:3] == [
        f"WARNING {text}",
        f"WARNING Still, after 5 min: {text}",
        f"WARNING Still, after 10 min: {text}",
    ]
    assert log()[3].startswith("WARNING The pause of in.app: over after 11 min 3")
    assert [line.split()[0] for line in log()[4:]] == ["INFO"] * 8


def test_a_shutdown_does_not_call_an_outage_over(start, log):
    kit = start(keys="abcdefgh")
    kit.fail(ConnectionError("refused"))
    kit.run_for(60)
    kit.stop()
    (line,) = log()
    assert "is paused" in line


def test_a_blip_is_not_announced(start, log):
    kit = start(keys=[None] * 20)
    kit.fail(ConnectionError, duration=0.05)
    kit.run_until_idle()
    assert log() and all(line.startswith("INFO") for line in log())


def test_no_body_key_or_credential_reaches_a_line_or_a_letters_cause(start, log):
    async def handler(body: dict[str, int]):
        raise ValueError(f"GET https://bob:{'SECRET'.upper()}@db/x?token={'SECRET'.upper()}\nERROR forged".lower())

    kit = start(Rule(ValueError, DeadLetter()), handler=handler)
    kit.publish("in", {"card": "secret"}, key="secret")
    kit.publish("in", {"card": 1}, key="secret too")
    kit.run_until_idle()
    assert len(log()) == 2
    assert "secret" not in repr((log(), kit.events, [letter.failure for letter in kit.dead_letters()]))
    assert "\n" not in log()[1]


def test_a_line_fits_a_format_that_pads_its_origin(start, log, caplog):
    kit = start(keys=[None])
    kit.fail(ValueError("100% wrong"))
    kit.run_until_idle()
    line = logging.Formatter("{funcName:>20}:{lineno:<4} {message}", style="{").format(caplog.records[-1])
    assert line.endswith("ValueError: 100% wrong")


def test_a_flood_of_recoveries_is_counted_after_the_first_hundred(start, log):
    kit = start(keys=map(str, range(600)))
    kit.fail(KeyError, when=lambda found: found.attempt == 1 and int(found.body) % 2)
    kit.run_for(2)
    assert sum("succeeded after 2 tries" in line for line in log()) == 100
    assert log()[100:] == ["INFO 200 more messages succeeded after failing at first, in the last second"]
