import asyncio
import csv
import io

import pytest

from redrive.brokers.records import UNTRIED, Failure, Letter, Origin
from redrive.brokers.shared import audit
from redrive.deadletters import CSV_COLUMNS, Filter, Found, as_cells
from redrive.deadletters.causes import Tally
from redrive.errors import ConfigError
from tests.deadletters.conftest import on


def letter(message, at=None, body=b""):
    return Letter("1", "error", None, body, (), Failure("Oops", message, "", "", UNTRIED, at), Origin("orders"))


def tally(*letters):
    counted = Tally()
    for each in letters:
        counted.add("billing", each)
    return counted.causes()


def test_errors_that_differ_only_in_numbers_and_ids_are_one_cause():
    causes = tally(
        letter("order 7 of 3f2a-9c has no price", 20),
        letter("HTTP 503 from shop"),
        letter("order 512 of a1 has no price", 10),
        letter("HTTP 404 from shop"),
    )
    assert [(it.wording, it.count, it.first, it.last) for it in causes] == [
        ("order # of # has no price", 2, 10, 20),
        ("HTTP 503 from shop", 1, None, None),
        ("HTTP 404 from shop", 1, None, None),
    ]


def test_endless_wordings_become_one_cause_that_still_selects_them():
    letters = [letter("no customer " + "x" * length) for length in range(100)]
    (cause,) = tally(*letters)
    assert cause.count == 100
    assert all(Filter(cause=cause.id).admits("billing", each) for each in letters)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\n=1", "\t=1", "\r=1", '",=1\x1b[2J'])
def test_a_cell_stays_text(text):
    sheet = io.StringIO()
    csv.writer(sheet).writerow(as_cells(Found("billing", letter(text, body=text.encode()))))
    (row,) = csv.DictReader(io.StringIO(sheet.getvalue()), CSV_COLUMNS)
    for cell in (row["body"], row["error_message"]):
        assert "1" in cell
        assert cell.lstrip()[0] not in "=+-@"
        assert cell.replace("\n", "").isprintable()


def test_the_log_passes_over_foreign_entries_and_refuses_newer_ones():
    receipt = audit.Receipt(1, "handled")
    assert list(audit.decode([b"", b"{}", b"\x92\x01\x80", audit.encode(receipt)])) == [receipt]
    with pytest.raises(ConfigError, match="Upgrade"):
        list(audit.decode([b"\x92\x02\x80"]))


@on("rabbitmq")
async def test_looks_of_many_pages_at_once_and_around_a_discard_keep_the_order(shop):
    await shop.fail(2100)
    ids = await shop.letters.ids()
    # The end of a page, which a look returns the page by.
    chosen = {ids[0], ids[999], ids[1500], ids[-1]}
    assert await shop.letters.find(ids[0])
    await shop.letters.discard(Filter(ids=chosen), by="me")
    rest = [name for name in ids if name not in chosen]
    assert await asyncio.gather(shop.letters.ids(), shop.letters.ids()) == [rest, rest]


@on("sqlite", "postgres")
async def test_a_discarded_letter_still_reaches_an_app_that_consumes_the_error_topic(broker, shop):
    alerts, seen = broker.app("alerts"), []

    @alerts.consumer(shop.subscription.destination("error"))
    async def alert(number: int):
        seen.append(number)

    await broker.declare(alerts)
    await shop.fail(1)
    await shop.letters.discard(Filter(), by="me")
    await broker.run(alerts)
    assert (seen, await shop.listed()) == ([0], [])


@on("sqlite", "postgres", "kafka")
async def test_a_look_for_one_id_fetches_no_other_letter(broker, shop):
    await shop.fail(30)
    wanted = (await shop.until_listed(30))[20].id
    batches = broker._adapter.letter_box(shop.subscription).scan(ids=[wanted])
    assert [sealed.id async for batch in batches for sealed in batch] == [wanted]


@pytest.mark.parametrize(
    ("text", "body"),
    [
        ("müller", "MÜLLER".encode()),
        ("müller", b"M\xdcLLER"),
        ("müller", "Mu\u0308ller".encode()),
        ("strasse", "Straße".encode()),
        ("Zoë", rb'{"name": "Zo\u00eb"}'),
        ("😀 a/b", rb'"\ud83d\ude00 a\/b"'),
        (r"Zo\u00eb", rb'"Zo\u00eb"'),
    ],
)
def test_a_search_finds_text_in_any_case_and_encoding(text, body):
    assert Filter(search=text).admits("billing", letter("", body=body))
    assert not Filter(search=text).admits("billing", letter("", body=rb"Muller Zoe \ud83d"))


def test_a_number_that_every_letter_shares_is_shown():
    (same,) = tally(letter("got stuck 3 times"), letter("got stuck 3 times"))
    one_offs = [letter("x" * (number % 50) + "y" * (number // 50) + "!") for number in range(1500)]
    common, various = sorted(tally(*[letter("order 1")] * 5, *one_offs, letter("order 2")), key=lambda it: it.count)
    assert (same.message, common.message, common.count, various.count) == ("got stuck 3 times", "order #", 6, 1500)
