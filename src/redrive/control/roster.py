"""Which of an app's processes are alive, judging by their heartbeats. It does no I/O.

Machines' clocks differ, so a heartbeat's own time is only a first guess. Better evidence is its place in the log, where
later heartbeats of other processes say how long ago it was at least, and better still is to see one arrive.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from redrive.control.logs import HEARTBEAT_INTERVAL, Heartbeat
from redrive.control.protocol import Answer, Gathered
from redrive.values import spell_age

# A process does not answer once it has missed two heartbeats, and is forgotten after five minutes of that.
SILENCE = 2 * HEARTBEAT_INTERVAL + 2
FORGET_AFTER = 300.0
# A running process's next heartbeat comes within this time.
NEXT_HEARTBEAT = HEARTBEAT_INTERVAL + 1.5
_CLOCK_TOLERANCE = 1.0


@dataclass(slots=True)
class _Process:
    latest: Heartbeat
    # When that was written, in epoch time by this machine's clock.
    heard_at: float
    # Whether it may be alive or dead, because its clock and ours may differ.
    in_doubt: bool = False


class Roster:
    """The latest heartbeat of each process. `backlog` is what the log held when the reader came."""

    def __init__(self, backlog: Sequence[Heartbeat], now: Callable[[], float] = time.time) -> None:
        self._now = now
        self._processes: dict[str, _Process] = {}
        # For each process: how long before the log's end it began, at least.
        began: dict[str, float] = {}
        before_end, opened_at = 0.0, now()
        for beat in reversed(backlog):
            if beat.run in began:
                before_end = max(before_end, began[beat.run] - beat.uptime)
                continue
            began[beat.run], age = before_end + beat.uptime, opened_at - beat.at
            in_doubt = not (beat.ended or before_end > SILENCE or -_CLOCK_TOLERANCE < age < NEXT_HEARTBEAT)
            self._processes[beat.run] = _Process(beat, opened_at - max(age, before_end), in_doubt)

    def hear(self, beat: Heartbeat) -> None:
        """Takes in a heartbeat that has just arrived."""
        self._processes[beat.run] = _Process(beat, self._now())

    @property
    def in_doubt(self) -> bool:
        """Whether only waiting for `NEXT_HEARTBEAT` can tell if some process is alive."""
        return any(process.in_doubt for process in self._processes.values())

    def end_doubt(self) -> None:
        """Takes the processes that are still in doubt for silent."""
        for process in self._processes.values():
            if process.in_doubt:
                process.in_doubt, process.heard_at = False, min(process.heard_at, self._now() - SILENCE)

    def time_of(self, beat: Heartbeat) -> float:
        """Returns when a heartbeat of the backlog was written, in epoch time by this machine's clock."""
        process = self._processes[beat.run]
        return process.heard_at - (process.latest.uptime - beat.uptime)

    def expected(self) -> set[str]:
        """Returns the processes that may be alive, and so are worth waiting for."""
        recently = self._now() - SILENCE
        return {
            run
            for run, process in self._processes.items()
            if not process.latest.ended and (process.in_doubt or process.heard_at > recently)
        }

    def gathered(self) -> Gathered:
        """Returns what each process last reported, and forgets those that are long gone."""
        now = self._now()
        self._processes = {run: each for run, each in self._processes.items() if now - each.heard_at < FORGET_AFTER}
        found = Gathered()
        for process in self._processes.values():
            if not process.latest.ended:
                answer = process.latest.answer()
                answer.last_heartbeat = max(now - process.heard_at, 0.0)
                (found.answers if answer.last_heartbeat < SILENCE else found.missing).append(answer)
        for answers in (found.answers, found.missing):
            answers.sort(key=lambda answer: (answer.host, answer.worker, answer.pid))
        found.silent = not_answering(found.missing)
        return found


def not_answering(answers: Iterable[Answer]) -> list[str]:
    """Returns a sentence for each of these processes."""
    return [
        f"Process {answer.pid} on {answer.host} does not answer. "
        f"Its last heartbeat was {spell_age(answer.last_heartbeat)} ago"
        for answer in answers
    ]
