"""The demo's operator, who deals with each dead letter that a customer is waiting behind."""

from collections.abc import Callable

import msgspec

from redrive.cli.commands.demo.payments import Payments
from redrive.cli.terminal import count
from redrive.deadletters import DeadLetters, Filter, Found
from redrive.runtime import Runtime

_NAME = "the demo"
_IDS_SHOWN = 4


class OnCall:
    """The operator's steps: release the orders that can never succeed, mend the bug, and replay the rest."""

    def __init__(self, payments: Payments, rates: dict[str, float], tell: Callable[[str], None]) -> None:
        # The ids of the orders that were replayed.
        self.replayed: list[int] = []
        self._payments = payments
        self._rates = rates
        self._tell = tell

    async def work(self, runtime: Runtime, letters: DeadLetters) -> None:
        """Returns once the app is idle and no customer waits."""
        await self._release_invalid(runtime, letters)
        if failed := [found async for batch in letters.browse(Filter(kind="error")) for found in batch]:
            customer, waiting = await self._longest_wait(letters, failed)
            self._rates["CHF"] = 0.9
            self._tell(f"The missing rate is added, and {count(len(failed), 'dead letter')} replayed.")
            self.replayed += [_order_id(found.letter.body) for found in failed]
            await letters.replay(Filter(kind="error"), by=_NAME, trial=0)
            await self._release_invalid(runtime, letters)
            charged = [order for order in dict.fromkeys(self._payments.charged) if order in waiting]
            self._tell(f"{customer} catches up. Payments charged {_list_ids(charged)}.")

    async def _release_invalid(self, runtime: Runtime, letters: DeadLetters) -> None:
        """Another invalid order may be parked behind one, so this goes on until none holds its key."""
        while True:
            await runtime.until_idle()
            keys = await letters.key_states(Filter(kind="invalid"))
            if not (holding := [letter for letter, key in keys.items() if key.hold_id]):
                return
            parked = count(sum(key.parked for key in keys.values()), "order")
            self._tell(f"Releasing {count(len(holding), 'customer')} from invalid orders: {parked} can run.")
            await letters.release(Filter.exactly(holding), by=_NAME)

    async def _longest_wait(self, letters: DeadLetters, failed: list[Found]) -> tuple[str, list[int]]:
        """Tells of the customer with the most orders parked. Returns its name, and its failed and parked orders."""
        parked = await letters.parked_keys()
        found = max(failed, key=lambda found: parked.of(*found).parked)
        behind = await letters.parked_behind(found, parked, parked.of(*found).parked)
        customer, first = (found.letter.key or b"").decode(), _order_id(found.letter.body)
        self._tell(f"{customer} has {count(len(behind), 'order')} parked behind dead-lettered order {first}.")
        return customer, [first, *(_order_id(record.body) for record in behind)]


def _order_id(body: bytes | None) -> int:
    return int(msgspec.json.decode(body or b"")["id"])


def _list_ids(ids: list[int]) -> str:
    more = f" and {len(ids) - _IDS_SHOWN} more" if ids[_IDS_SHOWN:] else ""
    return ", ".join(map(str, ids[:_IDS_SHOWN])) + more
