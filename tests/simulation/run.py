"""One seed, from its schedule to its verdict."""

import itertools

from tests.simulation.checkers import CHECKERS
from tests.simulation.schedule import Schedule
from tests.simulation.world import World


def simulate(seed, *, batches=False):
    """The finished run, and a report of the promises that it broke, which is empty if it kept them all."""
    command = f"Reproduce it with: uv run python -m tests.simulation --seed {seed} --trace{' --batches' * batches}"
    try:
        world = World(Schedule(seed, batches=batches))
    except Exception as error:
        error.add_note(command)
        raise
    breaches = [f"  {check.__name__}: {text}" for check in CHECKERS for text in itertools.islice(check(world), 3)]
    return world, "\n".join([f"Seed {seed} broke a promise.", *breaches, command]) if breaches else ""
