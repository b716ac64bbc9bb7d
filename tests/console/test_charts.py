from redrive.console.charts import Charts
from redrive.control.logs import Heartbeat, Totals


def test_nothing_is_shown_as_succeeding_once_an_outage_has_begun():
    charts, rates = Charts(), []
    for at, succeeded, retries, state in [(0, 0, 0, "running"), (3, 300, 0, "running"), (6, 540, 6, "probing")]:
        charts.hear(at, Heartbeat("run", at, at, {"orders": Totals(succeeded, retries, 0, 0, state)}, b""))
        charts.sample(at, {})
        point = charts.samples[-1].points["orders"]
        rates.append((point.succeeded, point.retries))
    assert rates == [(None, None), (100, 0), (0, 2)]
