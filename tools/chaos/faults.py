"""What can go wrong. Each fault is over when its function returns."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress

import psutil

from tools.chaos.crew import Crew
from tools.chaos.journal import Journal
from tools.chaos.ledger import CLEAN_STOP, Fault
from tools.chaos.on_call import Operator
from tools.chaos.sites import Site
from tools.servers import KafkaCluster
from tools.servers.kafka import KafkaNode

Strike = Callable[[], Awaitable[None]]
# Longer than a cluster takes to replace a node, so that the work must go on without it.
_NODE_OUTAGE = 25


class Faults:
    """The faults that can strike one run. `struck` lists those that have."""

    def __init__(self, site: Site, crew: Crew, journal: Journal, operator: Operator, chance: random.Random) -> None:
        self.struck: list[Fault] = []
        self._site = site
        self._crew = crew
        self._journal = journal
        self._operator = operator
        self._chance = chance

    def plan(self, count: int) -> list[Strike]:
        """Every kind comes up before any does twice."""
        commands = [self.replay, self.discard, self.release, self.replay_and_kill]
        if isinstance(self._site.server, KafkaCluster):
            rounds = [self.kill_node, self.freeze_node, self.kill, self.freeze, *commands]
        elif self._site.server:
            kinds = [self.kill, self.freeze, self.cut, self.crash_broker, self.restart_broker, *commands]
            rounds = [*kinds, self.replay, *[self.kill] * 9, *[self.freeze] * 2, *[self.cut] * 4]
        else:
            kinds = [self.kill, self.freeze, self.fill_disk]
            rounds = [*kinds, *commands, *kinds * 2, *[self.kill] * 7]
        planned: list[Strike] = [rounds[turn % len(rounds)] for turn in range(count)]
        self._chance.shuffle(planned)
        return planned

    async def stop_one(self) -> None:
        """Asks the busiest worker to stop cleanly."""
        victim = self._busiest()
        self._record(CLEAN_STOP, victim)
        victim.terminate()

    async def deploy(self) -> None:
        """Stops all workers cleanly, and starts new ones if that succeeded."""
        self._record(CLEAN_STOP, *self._crew.workers())
        if not await self._crew.stop():
            await self._crew.start()

    async def kill(self) -> None:
        """Kills the busiest worker with SIGKILL."""
        victim = self._busiest()
        self._record("kill -9", victim)
        victim.kill()

    async def freeze(self) -> None:
        """Suspends the busiest worker until its group has expelled it."""
        victim = self._busiest()
        self._record("SIGSTOP", victim)
        victim.suspend()
        try:
            await asyncio.sleep(self._site.silence)
        finally:
            victim.resume()

    async def cut(self) -> None:
        """Cuts every connection to the broker, and drops new ones for a random time."""
        assert self._site.proxy
        self._record("cut connections")
        with self._site.proxy.severed():
            await asyncio.sleep(self._chance.choice([0, 0.3, 1, self._site.silence]))

    async def crash_broker(self) -> None:
        """Kills the broker, and starts it again."""
        assert self._site.server
        await self._start_again("broker crash", self._site.server.kill)

    async def restart_broker(self) -> None:
        """Stops the broker cleanly, and starts it again."""
        assert self._site.server
        await self._start_again("broker restart", self._site.server.stop)

    async def kill_node(self) -> None:
        """Kills one node of the cluster, and starts it again after a failover."""
        node = self._any_node()
        self._record("node killed")
        await asyncio.to_thread(node.kill)
        await asyncio.sleep(_NODE_OUTAGE)
        await asyncio.to_thread(node.start)

    async def freeze_node(self) -> None:
        """Suspends one node of the cluster for longer than a failover takes."""
        node = self._any_node()
        self._record("node frozen")
        node.freeze()
        try:
            await asyncio.sleep(_NODE_OUTAGE)
        finally:
            node.thaw()

    async def fill_disk(self) -> None:
        """Under a file size limit of nothing, every write to a file fails."""
        self._record("full disk")
        workers = self._crew.workers()
        _limit_files(workers, 0)
        try:
            await asyncio.sleep(self._chance.uniform(0.5, 3))
        finally:
            _limit_files(workers, psutil.RLIM_INFINITY)

    async def replay(self) -> None:
        """Mends the handler for most dead letters, and replays them all."""
        self._record("replay")
        await self._operator.mend_most_and_replay()

    async def discard(self) -> None:
        """Discards half of the dead letters."""
        self._record("discard")
        await self._operator.discard_some()

    async def release(self) -> None:
        """Releases the keys of half of the dead letters."""
        self._record("release")
        await self._operator.release_some()

    async def replay_and_kill(self) -> None:
        """The kill comes at some moment between the replay and the end of what was parked behind it."""
        await self.replay()
        await asyncio.sleep(self._chance.uniform(0, 0.6))
        await self.kill()

    async def _start_again(self, kind: str, end: Callable[[], None]) -> None:
        assert self._site.server
        self._record(kind)
        await asyncio.to_thread(end)
        await asyncio.to_thread(self._site.server.start)

    def _any_node(self) -> KafkaNode:
        assert isinstance(self._site.server, KafkaCluster)
        return self._chance.choice(self._site.server.nodes)

    def _busiest(self) -> psutil.Process:
        """The worker that handled a message last, since striking one that stands by would prove little."""
        self._journal.catch_up()
        workers = {worker.pid: worker for worker in self._crew.workers()}
        recent = (workers[pid] for pid, _ in reversed(self._journal.successes) if pid in workers)
        return next(recent, None) or next(iter(workers.values()))

    def _record(self, kind: str, *victims: psutil.Process) -> None:
        self.struck.append(Fault(kind, self._journal.catch_up(), [victim.pid for victim in victims]))


def _limit_files(workers: list[psutil.Process], size: int) -> None:
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))
