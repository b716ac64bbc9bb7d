"""Keeps guards in step with a settings file."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from redrive.errors import ConfigError
from redrive.forks import reset_in_child
from redrive.guard.guard import Guard
from redrive.guard.live import hystrix_format, toml_format
from redrive.guard.logs import note
from redrive.guard.parts.bulkhead import Bulkhead

_FORMATS = {".toml": toml_format, ".properties": hystrix_format}
_MAX_FILE_BYTES = 2**20
_POLL_INTERVAL = 0.2
_DEBOUNCE = 0.05

PathName = str | os.PathLike[str]
# Each file's bytes, or the reason why it cannot be read, or `None` if it does not exist.
_Contents = list[bytes | str | None]


class LiveSettings:
    """Applies a `.toml` or Hystrix `.properties` file to `guards` at once, and its changes while in a `with` block.

    A bad file raises `ConfigError` now. Later, it is logged and the last good values stay.

    Several `.properties` files may be given, of which the later beat the earlier, and `overrides` beats them all.
    With `if_missing`, a file need not exist yet, and those properties stand in for the first one.
    """

    def __init__(
        self,
        path: PathName | Sequence[PathName],
        *guards: Guard,
        overrides: Mapping[str, str] | None = None,
        if_missing: Mapping[str, str] | None = None,
    ) -> None:
        self._paths = [Path(each).absolute() for each in ([path] if isinstance(path, str | os.PathLike) else path)]
        self._name = ", ".join(map(str, self._paths))
        suffixes = {each.suffix.lower() for each in self._paths}
        if suffixes != {".properties"} and (suffixes != {".toml"} or len(self._paths) > 1):
            raise ConfigError(f"Settings come from one .toml file, or from .properties files; got {self._name}.")
        if not guards or not all(isinstance(guard, Guard) for guard in guards):
            raise ConfigError(
                'Name the guards that the file governs, as in LiveSettings("guards.toml", users, orders).'
            )
        self._format: Any = _FORMATS[suffixes.pop()]
        self._guards, self._overrides, self._if_missing = guards, overrides or {}, if_missing
        self._pools = _named_bulkheads(guards)
        self._has_existed: set[Path] = set()
        self._listed: set[str] = set()
        self._make_locks()
        self._seen = self._read()
        self._apply(self._seen)
        reset_in_child(self, LiveSettings._make_locks)

    def _make_locks(self) -> None:
        self._lock = threading.Lock()
        self._stop = threading.Event()

    def __enter__(self) -> Self:
        self._stop.clear()
        self._watcher = threading.Thread(target=self._watch, name="redrive-settings", daemon=True)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._watcher.join()

    def reload(self) -> None:
        """Applies the file now, if it has changed."""
        self._apply_if_changed(self._read())

    def _watch(self) -> None:
        # Reading by name sees every way in which a file is replaced, on any file system.
        while not self._stop.wait(_POLL_INTERVAL):
            contents = self._read()
            # An editor may be half-way through writing.
            if contents != self._seen and not self._stop.wait(_DEBOUNCE) and contents == self._read():
                self._apply_if_changed(contents)

    def _apply_if_changed(self, contents: _Contents) -> None:
        with self._lock:
            if contents == self._seen:
                return
            self._seen = contents
            try:
                self._apply(contents)
            except ConfigError as error:
                note(f"{error} The last good settings stay in force.")
            else:
                note(f"Applied the changed settings in {self._name}", warning=False)

    def _read(self) -> _Contents:
        return [_read(path) for path in self._paths]

    def _apply(self, contents: _Contents) -> None:
        document: dict[str, Any] = {}
        name: object = self._name
        try:
            for name, content in zip(self._paths, contents, strict=True):
                document |= self._parse(name, content)
            name = self._name
            values = self._format.interpret({**document, **self._overrides}, self._guards, self._pools)
        except ConfigError as error:
            raise ConfigError(f"Cannot use {name}: {str(error).rstrip('.')}.") from None
        for pool, overlay in values.bulkheads.items():
            pool.overlay(*overlay)
        for guard, overlay in values.guards.items():
            guard.overlay(*overlay)
        if unlisted := values.unused - self._listed:
            self._listed |= unlisted
            note(f"These settings in {self._name} have no effect here: {', '.join(sorted(unlisted))}")

    def _parse(self, path: Path, content: bytes | str | None) -> Mapping[str, Any]:
        if content is None:
            if self._if_missing is None or path in self._has_existed:
                raise ConfigError("there is no such file")
            return self._if_missing if path == self._paths[0] else {}
        if isinstance(content, str):
            raise ConfigError(content)
        self._has_existed.add(path)
        if b"\0" in content:
            raise ConfigError("it is not UTF-8 text. Save it as UTF-8")
        # Java writes Latin-1, but only comments and other programs' values hold anything but ASCII.
        document: Mapping[str, Any] = self._format.parse(content.decode("utf-8-sig", errors="replace"))
        return document


def _named_bulkheads(guards: Sequence[Guard]) -> dict[str, Bulkhead]:
    pools: dict[str, Bulkhead] = {}
    for pool in (guard.given.get("concurrency") for guard in guards):
        if isinstance(pool, Bulkhead) and pool.name and pools.setdefault(pool.name, pool) is not pool:
            raise ConfigError(f"Two bulkheads are named {pool.name!r}. Give the guards the same one, or rename one.")
    return pools


def _read(path: Path) -> bytes | str | None:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        return error.strerror or "it cannot be read"
    return content if len(content) <= _MAX_FILE_BYTES else "it is over the limit of 1 MiB"
