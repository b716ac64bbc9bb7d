"""Works out which dead letters a command will change, and asks the operator first."""

from collections.abc import Mapping, Sequence

from redrive.cli.commands.dlq import screens
from redrive.cli.commands.dlq.options import NO_FILTER, ChangeOptions, FilterOptions, parked_keys_or_warn, with_letters
from redrive.cli.connection import BrokerOptions
from redrive.cli.exits import Failed
from redrive.cli.terminal import agrees, can_ask, count, remark
from redrive.deadletters import DeadLetters, Filter, KeyState, MissingLetters
from redrive.errors import ConfigError

_OUT_OF_ORDER = "A later replay will run after newer messages of its key."


def confirm(
    verb: str, target: str, ids: Sequence[str], change: ChangeOptions, filters: FilterOptions, where: BrokerOptions
) -> Filter:
    """Returns what to act on. After a question that is exactly the letters counted, and none that came meanwhile."""
    chosen = filters.filter(ids)
    if not ids and filters == NO_FILTER and not change.all:
        raise ConfigError(f"Say which letters to {verb}: give ids, a filter such as --cause, or --all.")
    if ids and change.all:
        raise ConfigError("Give either ids or --all.")
    asking = _must_ask(verb, change)
    if verb == "discard" and not asking and not ids:
        return chosen

    async def key_states(letters: DeadLetters, _: str) -> dict[tuple[str, str], KeyState]:
        # Only a release depends on which letters hold a key.
        parked = None if verb == "release" else await parked_keys_or_warn(letters, chosen.consumer)
        return await letters.key_states(chosen, parked)

    found = with_letters(target, where, key_states)
    _check_ids(chosen, found, filters)
    if verb == "release":
        found = {letter: key for letter, key in found.items() if key.hold_id}
    elif verb == "replay" and (overtaken := sum(key.overtaken for key in found.values())):
        which = "This letter is" if len(found) == 1 else f"{overtaken:,} of these {'is' if overtaken == 1 else 'are'}"
        remark("Warning", f"{which} overtaken: a replay will run after newer messages of its key.")
    if asking and found:
        _ask(_question(verb, found))
    return Filter.exactly(found, chosen.describe()) if asking or ids or verb == "release" else chosen


def confirm_missing(target: str, change: ChangeOptions, consumer: str | None, where: BrokerOptions) -> MissingLetters:
    """Returns the missing letters whose keys are to be freed, once the operator has seen them and agreed."""

    async def find(letters: DeadLetters, _: str) -> MissingLetters:
        return await letters.missing(await letters.parked_keys(consumer))

    asking, missing = _must_ask("release", change), with_letters(target, where, find)
    if missing and not change.json:
        screens.print_missing(missing)
    if missing and asking:
        _ask(f"A replay that is on the way would run after newer messages. Release {count(len(missing), 'key')}?")
    return missing


def _must_ask(verb: str, change: ChangeOptions) -> bool:
    asking = not change.yes and not change.dry_run
    if asking and not can_ask():
        raise ConfigError(f"There is no terminal to ask on. Pass --yes to {verb} them, or --dry-run to count them.")
    return asking


def _ask(question: str) -> None:
    if not agrees(question):
        raise Failed("Nothing was changed.")


def _check_ids(chosen: Filter, found: Mapping[tuple[str, str], KeyState], filters: FilterOptions) -> None:
    if unknown := sorted(set(chosen.ids or ()) - {letter_id for _, letter_id in found}):
        names = ", ".join(map(repr, unknown[:5])) + (f" and {len(unknown) - 5:,} more" if unknown[5:] else "")
        text = f"No listed dead letter{'' if filters == NO_FILTER else ' that matches'} has the id {names}."
        if not found:
            raise Failed(f"{text} `redrive dlq show` says if one was replayed or discarded.")
        remark("Warning", text)


def _question(verb: str, found: Mapping[tuple[str, str], KeyState]) -> str:
    parked = sum({(consumer, key.hold_id): key.parked for (consumer, _), key in found.items()}.values())
    follows = f", and let {count(parked, 'parked message')} run" if parked else ""
    if verb == "release":
        return f"{_OUT_OF_ORDER} Release {count(len(found), 'key')}{follows}?"
    return f"{verb.title()} {count(len(found), 'dead letter')}{' for good' * (verb == 'discard')}{follows}?"
