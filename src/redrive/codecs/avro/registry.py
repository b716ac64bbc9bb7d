"""A client for what a codec asks of Confluent's schema registry API."""

import base64
import json
import ssl
from collections.abc import Iterable
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen
from uuid import UUID

import msgspec

from redrive.codecs.avro.lookups import Lookups
from redrive.codecs.avro.schema import SCHEMA_FAULTS, Schema
from redrive.errors import BadMessage, ConfigError

_TIMEOUT = 10.0
_LARGEST_ANSWER = 16 * 2**20
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
# The registry's own codes. A bare 404 may come from a proxy or a wrong URL, and says nothing about a message.
_NO_SUBJECT, _NO_SCHEMA, _INCOMPATIBLE, _INVALID = 40401, 40403, (409, 40901), 42201
_NO_VERSION = 40402


class Reference(msgspec.Struct, frozen=True):
    """A type that a schema uses, and the subject and version that define it."""

    name: str
    subject: str
    version: int


class _Refused(Exception):
    def __init__(self, response: HTTPError) -> None:
        super().__init__(f"HTTP {response.code}")
        with response:
            try:
                self.code = json.loads(response.read(_LARGEST_ANSWER))["error_code"]
            except (ValueError, KeyError, TypeError):
                self.code = None


class SchemaRegistry:
    """A client of a Confluent schema registry, which caches its answers.

    `url` may hold a user and password. With `register=False`, publishing only looks its schema up.
    """

    def __init__(self, url: str, *, register: bool = True, tls: ssl.SSLContext | None = None) -> None:
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigError("The schema registry's URL must be http[s]://[USER:PASSWORD@]HOST[:PORT].")
        login, _, host = parts.netloc.rpartition("@")
        self._url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._login = base64.b64encode(unquote(login).encode()).decode()
        self._register = register
        self._tls = tls
        self._lookups = Lookups(f"The schema registry at {self._url}")

    def schema(self, schema_id: int | UUID) -> Schema:
        """Returns the schema with this id or GUID."""
        return self._lookups.answer(schema_id, lambda: self._fetch(schema_id))

    def id_of(self, subject: str, text: str, references: tuple[Reference, ...] = ()) -> int:
        """Returns a schema's id under the subject, and registers it first unless `register` is off."""
        return self._lookups.answer((subject, text, references), lambda: self._find_id(subject, text, references))

    def definitions(self, references: tuple[Reference, ...]) -> list[str]:
        """The schemas that these refer to, directly or not, each before its own users."""

        def fetch() -> list[str]:
            try:
                return list(self._referred(msgspec.to_builtins(references), {}).values())
            except _Refused as refusal:
                if refusal.code in (_NO_SUBJECT, _NO_VERSION):
                    raise ConfigError(f"The schema registry lacks a subject or version among {references}.") from None
                raise

        return self._lookups.answer(references, fetch)

    def _fetch(self, schema_id: int | UUID) -> Schema:
        try:
            entry = self._call(f"/schemas/{'guids' if isinstance(schema_id, UUID) else 'ids'}/{schema_id}")
        except _Refused as refusal:
            if refusal.code == _NO_SCHEMA:
                raise BadMessage(f"The schema registry has no schema with the body's id, {schema_id}.") from None
            raise
        if entry.get("schemaType", "AVRO") != "AVRO":
            raise BadMessage(f"The body's schema, {schema_id}, is not an Avro schema.")
        text, referred = entry["schema"], self._referred(entry.get("references"), {})
        try:
            return Schema(text, list(referred.values()))
        except SCHEMA_FAULTS as error:
            raise BadMessage(f"The body's schema, {schema_id}, does not parse: {type(error).__name__}.") from None

    def _referred(self, references: Iterable[Any] | None, found: dict[str, str]) -> dict[str, str]:
        for reference in references or ():
            if reference["name"] not in found:
                path = f"/subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
                entry = self._call(f"{path}?deleted=true")
                self._referred(entry.get("references"), found)
                found[reference["name"]] = entry["schema"]
        return found

    def _find_id(self, subject: str, text: str, references: tuple[Reference, ...]) -> int:
        path = f"/subjects/{quote(subject, safe='')}{'/versions' if self._register else ''}"
        entry = {"schema": text, "references": msgspec.to_builtins(references)} if references else {"schema": text}
        try:
            return int(self._call(path, entry)["id"])
        except _Refused as refusal:
            if refusal.code in (_NO_SUBJECT, _NO_SCHEMA):
                raise ConfigError(f"The subject {subject!r} does not hold this schema. Register it first.") from None
            if refusal.code in (*_INCOMPATIBLE, _INVALID):
                fault = "invalid" if refusal.code == _INVALID else "incompatible with an earlier version"
                raise ConfigError(f"The registry finds the schema for {subject!r} {fault}. Change it.") from None
            raise

    def _call(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = Request(self._url + path, data, {"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE})
        if self._login:
            request.add_unredirected_header("Authorization", f"Basic {self._login}")
        try:
            with urlopen(request, timeout=_TIMEOUT, context=self._tls) as response:
                return json.loads(response.read(_LARGEST_ANSWER))
        except HTTPError as response:
            raise _Refused(response) from None
