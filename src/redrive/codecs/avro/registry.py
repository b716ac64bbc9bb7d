"""A client for the two things that a codec asks of Confluent's schema registry API."""

import base64
import json
import ssl
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from redrive.codecs.avro.lookups import Lookups
from redrive.codecs.avro.schema import SCHEMA_FAULTS, Schema
from redrive.errors import BadMessage, ConfigError

_TIMEOUT = 10.0
_LARGEST_ANSWER = 16 * 2**20
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
# The registry's own codes. A bare 404 may come from a proxy or a wrong URL, and says nothing about a message.
_NO_SUBJECT, _NO_SCHEMA, _INCOMPATIBLE, _INVALID = 40401, 40403, (409, 40901), 42201


class _Refused(Exception):
    def __init__(self, response: HTTPError) -> None:
        super().__init__(f"HTTP {response.code}")
        with response:
            try:
                self.code = json.loads(response.read(_LARGEST_ANSWER))["error_code"]
            except (ValueError, KeyError, TypeError):
                self.code = None


class SchemaRegistry:
    """`url` may hold a user and password. With `register=False`, publishing only looks its schema up."""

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

    def schema(self, number: int) -> Schema:
        return self._lookups.answer(number, lambda: self._fetch(number))

    def id_of(self, subject: str, text: str) -> int:
        return self._lookups.answer((subject, text), lambda: self._find_id(subject, text))

    def _fetch(self, number: int) -> Schema:
        try:
            entry = self._call(f"/schemas/ids/{number}")
        except _Refused as refusal:
            if refusal.code == _NO_SCHEMA:
                raise BadMessage(f"The schema registry has no schema with the body's id, {number}.") from None
            raise
        if entry.get("schemaType", "AVRO") != "AVRO":
            raise BadMessage(f"The body's schema, number {number}, is not an Avro schema.")
        text, references = entry["schema"], self._references(entry, {})
        try:
            return Schema(json.loads(text), [json.loads(reference) for reference in references.values()])
        except SCHEMA_FAULTS as error:
            raise BadMessage(f"The body's schema, number {number}, does not parse: {type(error).__name__}.") from None

    def _references(self, entry: Any, found: dict[str, str]) -> dict[str, str]:
        for reference in entry.get("references") or ():
            if reference["name"] not in found:
                path = f"/subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
                referred = self._call(f"{path}?deleted=true")
                self._references(referred, found)
                found[reference["name"]] = referred["schema"]
        return found

    def _find_id(self, subject: str, text: str) -> int:
        path = f"/subjects/{quote(subject, safe='')}{'/versions' if self._register else ''}"
        try:
            return int(self._call(path, {"schema": text})["id"])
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
