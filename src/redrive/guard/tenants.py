"""A guard's tenants: a core for each, which is made on first use and forgotten when it is idle."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from uuid import UUID
from weakref import WeakValueDictionary

from redrive.clock import Clock
from redrive.errors import ConfigError
from redrive.forks import reset_in_child
from redrive.guard.core import GuardCore
from redrive.guard.logs import GuardLog
from redrive.guard.parts.circuit import State
from redrive.guard.settings import Settings
from redrive.guard.snapshot import GuardSnapshot

Tenant = str | bytes | int | UUID

# This many of the most recently used tenants are always kept.
MAX_RECENT = 10_000
# Up to this many others are kept for the sake of their rate limit.
MAX_RATE_LIMITED = 10_000
# An open circuit is kept for this long after a probe was due, since the callers that it refused are about to return.
_PROBE_GRACE = 60.0
_LONGEST_LABEL = 100


def tenant_id(tenant: Tenant) -> str:
    """Returns the first 16 hex digits of a tenant's SHA-256, since logs must not hold a key or a URL."""
    if not isinstance(tenant, Tenant):
        raise ConfigError(f"A guard's tenant is a str, bytes, int or UUID; got a {type(tenant).__name__}.")
    data = tenant if isinstance(tenant, bytes) else str(tenant).encode(errors="surrogatepass")
    return hashlib.sha256(data).hexdigest()[:16]


class ParentCore(GuardCore):
    """The core of a guard that was made by name. It owns its tenants' cores, and passes its settings on to them."""

    def __init__(self, name: str, settings: Settings, clock: Clock | None) -> None:
        # Whoever still holds a tenant's core, such as a call in progress, keeps it here, so there are never two.
        self._tenants: WeakValueDictionary[str, TenantCore] = WeakValueDictionary()
        self._recent: OrderedDict[str, TenantCore] = OrderedDict()
        # The tenants that have left `_recent`, but whose state would still change the outcome of a call.
        self._lingering: OrderedDict[str, TenantCore] = OrderedDict()
        super().__init__(name, settings, clock)

    def tenant(self, tenant: Tenant, label: str | None) -> "TenantCore":
        """Returns a tenant's core, which is new if the tenant is unknown or was forgotten."""
        id = tenant_id(tenant)
        with self.lock:
            if (core := self._tenants.get(id)) is None:
                core = self._tenants[id] = TenantCore(self, id, label)
            self.mark_used(id)
        return core

    def mark_used(self, id: str) -> None:
        """Makes a tenant the last to be forgotten, and makes room for it. The caller holds the lock."""
        if id in self._recent:
            self._recent.move_to_end(id)
            return
        if (core := self._tenants.get(id)) is None:
            return
        self._recent[id] = core
        self._lingering.pop(id, None)
        if len(self._recent) > MAX_RECENT:
            # Two are checked for each one that is added, so the table shrinks once their states have run out.
            for _ in range(min(len(self._lingering), 2)):
                self._keep_if_needed(*self._lingering.popitem(last=False))
            self._keep_if_needed(*self._recent.popitem(last=False))

    def _keep_if_needed(self, id: str, core: "TenantCore") -> None:
        if core.is_busy_or_open() or (len(self._lingering) < MAX_RATE_LIMITED and core.has_rate_history()):
            self._lingering[id] = core

    def apply(self, settings: Settings) -> None:
        """Puts new settings in force, for every tenant too."""
        with self.lock:
            super().apply(settings)
            for core in self._tenants.values():
                core.apply(settings)

    def reset(self) -> None:
        """Forgets the counts, and the state of this guard and of every tenant."""
        with self.lock:
            super().reset()
            self.counts.update(dict.fromkeys(self.counts, 0))
            for core in self._tenants.values():
                core.reset()

    def snapshot(self) -> GuardSnapshot:
        """Returns a read-only copy of the settings and state, with counts and load that include the tenants'."""
        with self.lock:
            own, tenants = super().snapshot(), list(self._tenants.values())
        return replace(
            own,
            running=own.running + sum(core.own_bulkhead.running for core in tenants),
            queued=own.queued + sum(core.own_bulkhead.queued for core in tenants),
            open_tenants=tuple(sorted(core.name for core in tenants if core.is_open)),
        )


class TenantCore(GuardCore):
    """One tenant's circuit, bulkhead and rate limit.

    It shares its parent's counts and log of repeats, so that neither metrics nor logs grow with the number of tenants.
    """

    def __init__(self, parent: ParentCore, id: str, label: str | None) -> None:
        if label is not None and not isinstance(label, str):
            raise ConfigError(f"A tenant's label is a str; got a {type(label).__name__}.")
        shown = f"{repr(label[:_LONGEST_LABEL])[1:-1]} {id}" if label else id
        self._parent, self._id = parent, id
        super().__init__(f"{parent.name}[{shown}]", parent.plan.settings, None if parent.follows_loop else parent.clock)
        self.log, self.counts = parent.log, parent.counts
        self._share_lock()
        reset_in_child(self, TenantCore._share_lock)

    def _share_lock(self) -> None:
        self.lock = self._parent.lock

    def _circuit_listener(self) -> Callable[[State, State, str], None]:
        # The listener must not hold this core, or a forgotten core would live on until the next garbage collection.
        name, id, parent = self.name, self._id, self._parent

        def changed(before: State, after: State, why: str) -> None:
            # Forcing comes from the parent's settings, and the parent logs it once for all.
            if not before.startswith("forced") and not after.startswith("forced"):
                GuardLog(name).circuit_changed(before, after, why)
                parent.mark_used(id)

        return changed

    @property
    def is_open(self) -> bool:
        """Whether failures have opened the circuit, and no probe has closed it since."""
        return self.plan.circuit is not None and self.plan.circuit.state in ("open", "half_open")

    def is_busy_or_open(self) -> bool:
        """Whether a call still holds a slot, as one that timed out on a thread may, or the circuit is still needed."""
        if self.own_bulkhead.running:
            return True
        circuit = self.plan.circuit
        return circuit is not None and self.is_open and circuit.retry_after(self._now()) > -_PROBE_GRACE

    def has_rate_history(self) -> bool:
        """Whether a past call still counts towards the rate limit."""
        rate = self.plan.settings.rate
        return rate is not None and self._limiter.remembers(rate, self._now())

    def _now(self) -> float:
        return self.for_thread()[1]()
