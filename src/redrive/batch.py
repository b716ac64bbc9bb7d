"""The setting that gives a handler many messages at once."""

from dataclasses import dataclass

from redrive.values import Duration, seconds, whole_number


@dataclass(frozen=True, slots=True, init=False)
class Batch:
    """Gives the handler a list of up to `size` bodies, of up to `max_bytes` in all.

    A batch that is not full starts after `wait`. It may hold several messages of a key, in order, and a key is never in
    two batches at once. A batch that fails is split and run again, so its write must be atomic or safe to repeat.
    """

    size: int
    wait: float
    max_bytes: int

    def __init__(self, size: int, *, wait: Duration = 0.05, max_bytes: int = 8 * 2**20) -> None:
        object.__setattr__(self, "size", whole_number(size, "Batch's size", least=1))
        object.__setattr__(self, "wait", seconds(wait, "Batch's wait"))
        object.__setattr__(self, "max_bytes", whole_number(max_bytes, "Batch's max_bytes", least=1))
