import re
from pathlib import Path

from prometheus_client import REGISTRY, Histogram

from redrive import App, BadMessage, Batch, BatchFailed, Breaker, Guard, Policy, Retry, RetryLater, Rule, Skip
from redrive.control import Endpoints
from redrive.control.metrics import CATALOGUE
from redrive.outbox import Outbox
from tests.control.support import Shop, order, samples
from tests.scenarios.waiting import until

DOCS = Path(__file__).parents[2] / "docs"


async def scrape(app):
    return (await Endpoints(app).metrics()).body.decode()


async def test_each_message_is_counted_once_under_its_outcome(url):
    shop = Shop(Policy(Rule(ValueError, Retry(2, 0), RetryLater(1, 0.01))))
    shop.errors = {b"bug": ValueError("secret-text"), b"bad": BadMessage(), b"skip": Skip()}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1", b"2", b"3", b"bug", b"skip", b"bad", key="secret-key")
        await shop.send(b"bad", key="secret-key-2")
        await runtime.until_idle()
        text = await scrape(shop.app)
    outcomes = {"succeeded": 3, "dead_lettered": 1, "invalid": 2, "skipped": 1, "ignored": 0}
    assert {name: samples(text, "redrive_messages_total", outcome=name)[0] for name in outcomes} == outcomes
    assert samples(text, "redrive_retries_total") == [2, 1, 0, 0]
    assert samples(text, "redrive_tries_total", app="billing", consumer="orders.billing") == [10]
    assert "secret" not in text


async def test_held_messages_and_paused_time_are_reported(url):
    shop = Shop()
    shop.errors = {b"1": ValueError()}
    async with shop.app.running(url) as runtime:
        await shop.send(b"1", b"2", key="a")
        await shop.send(b"1")
        await until(lambda: len(runtime.held()) == 2)
        await order(url, "pause")
        during = await scrape(shop.app)
        await order(url, "resume")
        after = await scrape(shop.app)
    assert [samples(during, f"redrive_{name}") for name in ("held_messages", "blocked_keys", "ready")] == [
        [2],
        [1],
        [1],
    ]
    (lasted,) = samples(during, "redrive_pause_seconds", cause="operator")
    assert 0 < lasted < samples(after, "redrive_paused_seconds_total", cause="operator")[0]
    assert samples(after, "redrive_pause_seconds") == [0, 0]


async def test_guards_outboxes_and_the_apps_own_metrics_are_served(url, tmp_path):
    shop, outbox = Shop(), Outbox(f"sqlite:///{tmp_path}/shop.db")
    guarded = Guard("metered", breaker=Breaker())(lambda: None)
    guarded()
    own = Histogram("basket_pence", "Baskets.")
    own.observe(1e9)
    try:
        async with shop.app.running(url), outbox.relaying(shop.app):
            text = await scrape(shop.app)
    finally:
        REGISTRY.unregister(own)
    assert samples(text, "redrive_guard_calls_total", guard="metered", outcome="success") == [1]
    assert samples(text, "basket_pence_bucket", le="+Inf", worker="0") == [1]
    # The one that is missing is Kafka's.
    assert [name for name in CATALOGUE if not samples(text, name)] == ["redrive_retention_used_ratio"]


async def test_the_alert_rules_name_only_metrics_and_labels_that_exist(url):
    app = Shop().app
    async with app.running(url):
        text = await scrape(app)
    rules = (DOCS / "alerts.yml").read_text()
    assert (
        {"redrive_pause_seconds", "redrive_retention_used_ratio"}
        <= set(re.findall(r"redrive_\w+", rules))
        <= set(CATALOGUE)
    )
    selectors = re.findall(r'(redrive_\w+)\{(\w+)=~?"([^"]+)"\}', rules)
    assert selectors
    for name, label, values in selectors:
        assert all(samples(text, name, **{label: value}) for value in values.split("|"))


def test_the_manual_lists_every_metric():
    assert set(re.findall(r"`(redrive_\w+)`", (DOCS / "reference/metrics.md").read_text())) == set(CATALOGUE)


async def test_a_batch_is_one_try_and_each_of_its_messages_has_an_outcome(url):
    app = App("billing")

    @app.consumer("orders", batch=Batch(5, wait=3600))
    async def store(numbers: list[int]):
        if 0 in numbers:
            raise BatchFailed({numbers.index(1): BadMessage(), numbers.index(2): Skip()})

    async with app.running(url) as runtime:
        for number in range(10):
            await app.publish("orders", number)
        await runtime.until_idle()
        text = await scrape(app)
    outcomes = {"succeeded": 8, "invalid": 1, "skipped": 1}
    assert {name: samples(text, "redrive_messages_total", outcome=name)[0] for name in outcomes} == outcomes
    assert samples(text, "redrive_tries_total") == [2]
