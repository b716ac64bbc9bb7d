"""The real app and policy, on an in-memory broker in virtual time. The `redrive_kit` fixture comes with redrive."""

import billing
from billing import Declined, Order, app

HOUR = 3600


def receipts(kit):
    return [receipt.json()["order"] for receipt in kit.published("receipts")]


def test_a_declined_card_is_tried_for_seven_hours_and_then_set_aside(redrive_kit, monkeypatch):
    async def decline(order):
        raise Declined

    monkeypatch.setattr(billing, "charge", decline)
    kit = redrive_kit(app)
    kit.publish("orders", Order("a", 250))

    kit.run_until_idle()

    assert [tried.at for tried in kit.tries] == [0, HOUR, 7 * HOUR]
    assert [letter.kind for letter in kit.dead_letters()] == ["error"]


def test_an_outage_loses_no_order_and_keeps_a_customers_in_sequence(redrive_kit):
    kit = redrive_kit(app)
    for name in "abc":
        kit.publish("orders", Order(name, 100), key="customer-1")
    kit.fail(ConnectionError, duration=HOUR)

    kit.run_until_idle()

    assert kit.now >= HOUR
    assert [tried.body for tried in kit.tries if tried.outcome == "succeeded"] == [
        order.body for order in kit.published("orders")
    ]
    assert not kit.dead_letters()


def test_an_order_that_kills_the_process_spares_the_others_and_can_be_replayed(redrive_kit):
    kit = redrive_kit(app)
    for name in "abc":
        kit.publish("orders", Order(name, 100), key=name)

    with kit.crash(key="b"):
        kit.run_until_idle()
    assert set(receipts(kit)) == {"a", "c"}

    kit.replay()
    kit.run_until_idle()
    assert receipts(kit)[-1] == "b"
