"""Bytes that wait on the local disk instead of in memory."""

import os
import tempfile
from typing import NamedTuple


class _Segment:
    """A temporary file with no name, which goes when nothing refers to its content any more."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size = 0

    def __del__(self) -> None:
        if hasattr(self, "file"):
            self.file.close()


class Spilled(NamedTuple):
    """Where some bytes were written."""

    segment: _Segment
    offset: int
    length: int

    def read(self) -> bytes:
        """The bytes. It blocks."""
        return os.pread(self.segment.file.fileno(), self.length, self.offset)


class SpillFiles:
    """Appends to temporary files of about `segment_size` bytes each."""

    def __init__(self, segment_size: int) -> None:
        self._segment_size = segment_size
        self._segment: _Segment | None = None

    def write(self, data: bytes) -> Spilled:
        """Writes the bytes, and returns where they are. It blocks, and raises `OSError` if the disk fails."""
        segment, self._segment = self._segment, None
        if segment is None or segment.size > self._segment_size:
            segment = _Segment()
        segment.file.write(data)
        segment.file.flush()
        segment.size += len(data)
        self._segment = segment
        return Spilled(segment, segment.size - len(data), len(data))

    def start_afresh(self) -> None:
        """Adds no more to the current file, so that it can go."""
        self._segment = None
