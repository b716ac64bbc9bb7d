"""One of a Python contender's processes: `python -m benchmarks.contest.member JOB`. See processes.py."""

import json
import pkgutil
import select
import sys
import threading

import uvloop

from benchmarks.harness import Job, Meter
from redrive.cli.loop import calm_collector


class _Reporting(Meter):
    """Leaves the timing to the parent."""

    def __init__(self) -> None:
        super().__init__(None, float("inf"), float("inf"))
        self._checks: dict[str, float] = {}

    def note(self, figure: str, value: float) -> None:
        self._checks[figure] = value

    def report(self) -> None:
        print(json.dumps({"done": self.done, **self._checks}), flush=True)

    def report_until_input_closes(self) -> None:
        while not select.select([sys.stdin], [], [], 0.02)[0]:
            self.report()
        self.over = True


def main(job: Job) -> None:
    contender, meter = pkgutil.resolve_name(job["member"]), _Reporting()
    calm_collector()
    threading.Thread(target=meter.report_until_input_closes, daemon=True).start()
    uvloop.run(contender(job, meter))
    meter.report()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
