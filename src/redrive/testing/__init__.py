"""Runs an app on the real engine, with an in-memory broker and virtual time."""

from redrive.testing.faults import Fault
from redrive.testing.kit import Kit, NeverIdle
from redrive.testing.loop import block_on
from redrive.testing.members import Member, kill_process
from redrive.testing.memory.server import MemoryServer
from redrive.testing.memory.topics import Published
from redrive.testing.tries import Try

__all__ = ["Fault", "Kit", "Member", "MemoryServer", "NeverIdle", "Published", "Try", "block_on", "kill_process"]
