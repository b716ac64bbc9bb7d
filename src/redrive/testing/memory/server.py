"""The in-memory broker, as tests use it."""

from redrive.brokers.port import TransportSettings
from redrive.brokers.shared.broker import Broker
from redrive.clock import Clock
from redrive.telemetry.health import Health
from redrive.testing.faults import Fault
from redrive.testing.memory.cluster import Cluster
from redrive.testing.memory.transport import MemoryTransport


class MemoryServer(Cluster):
    """A broker in memory. Run an app on it with `app.runtime_on(server.connect, Clock())`."""

    def __init__(self, *, partitions: int = 4, clock: Clock | None = None) -> None:
        super().__init__(partitions=partitions, clock=clock)
        self._transports: dict[Broker, MemoryTransport] = {}

    def connect(self, health: Health) -> Broker:
        """A new client of this server."""
        settings = TransportSettings("memory://", {"cluster": self}, health, self.clock)
        transport = MemoryTransport(settings)
        self._transports[broker := Broker(transport, settings)] = transport
        return broker

    def cut_off(self, client: Broker, fault: Fault) -> None:
        """Keeps one client's consumers out of their groups while the fault lasts."""
        self._transports[client].cut_off(fault)

    def go_down(self, fault: Fault) -> Fault:
        """Stops answering anyone while the fault lasts."""
        super().go_down(fault)
        for transport in self._transports.values():
            transport.cut_off(fault)
        return fault
