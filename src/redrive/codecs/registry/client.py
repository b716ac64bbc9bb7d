"""A client for what a codec asks of Confluent's schema registry API."""

import base64
import json
import re
import ssl
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen
from uuid import UUID

import msgspec

from redrive.codecs.registry.lookups import Lookups
from redrive.errors import BadMessage, ConfigError

T = TypeVar("T")

_TIMEOUT = 10.0
_LARGEST_ANSWER = 16 * 2**20
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
# The registry's own codes. A bare 404 may come from a proxy or a wrong URL, and says nothing about a message.
_NO_SUBJECT, _NO_SCHEMA, _INCOMPATIBLE, _INVALID = 40401, 40403, (409, 40901), 42201
_NO_VERSION = 40402
_TOKEN = re.compile(r"[!-~]+")


class Reference(msgspec.Struct, frozen=True):
    """A type that a schema uses, and the subject and version that define it."""

    name: str
    subject: str
    version: int


class SchemaFile(NamedTuple):
    """A schema that another imports. It is registered with its name as its subject, as Confluent's serializers do."""

    name: str
    text: str
    imports: tuple["SchemaFile", ...]


class UnusableSchema(Exception):
    """A schema does not parse."""


@dataclass(frozen=True, eq=False)
class SchemaFormat(Generic[T]):
    """A schema language, such as Avro."""

    name: str
    # This is the registry's `schemaType`.
    type: str
    # This takes a schema and the schemas that it refers to, by name. It may raise `UnusableSchema`.
    parse: Callable[[str, Mapping[str, str]], T]
    query: str = ""
    needs_references: bool = True


_References = tuple[Reference | SchemaFile, ...]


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

    `url` may hold a user and password. `token` is a bearer token instead, or a function that returns one, which is
    called on a thread before each request. `headers` go with each request. With `register=False`, publishing only
    looks its schema up.
    """

    def __init__(
        self,
        url: str,
        *,
        register: bool = True,
        tls: ssl.SSLContext | None = None,
        token: str | Callable[[], str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigError("The schema registry's URL must be http[s]://[USER:PASSWORD@]HOST[:PORT].")
        login, _, host = parts.netloc.rpartition("@")
        if token is not None and (login or iscoroutinefunction(token) or not (callable(token) or _is_token(token))):
            raise ConfigError(
                "The schema registry's token= must be text without spaces, or a plain function that returns such "
                "text. The URL must then hold no user or password."
            )
        self._token = token
        self._headers = dict(headers or {})
        self._url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._login = base64.b64encode(unquote(login).encode()).decode()
        self._register = register
        self._tls = tls
        self._lookups = Lookups(f"The schema registry at {self._url}")

    def schema(self, schema_id: int | UUID, form: SchemaFormat[T]) -> T:
        """Returns the parsed schema with this id or GUID."""
        return self._lookups.answer((schema_id, form), lambda: self._fetch(schema_id, form), reading=True)

    def id_of(self, subject: str, schema_type: str, text: str, references: _References = ()) -> int:
        """Returns a schema's id under the subject, and registers it first unless `register` is off."""
        question = subject, schema_type, text, references
        return self._lookups.answer(question, lambda: int(self._submit(*question, register=self._register)["id"]))

    def definitions(self, references: tuple[Reference, ...], *, reading: bool) -> dict[str, str]:
        """Returns the schemas that these refer to, directly or not, by name. Each comes before its own users."""

        def fetch() -> dict[str, str]:
            try:
                return self._referred(msgspec.to_builtins(references), {})
            except _Refused as refusal:
                if refusal.code in (_NO_SUBJECT, _NO_VERSION):
                    raise ConfigError(f"The schema registry lacks a subject or version among {references}.") from None
                raise

        return self._lookups.answer(references, fetch, reading=reading)

    def _fetch(self, schema_id: int | UUID, form: SchemaFormat[T]) -> T:
        try:
            entry = self._call(f"/schemas/{'guids' if isinstance(schema_id, UUID) else 'ids'}/{schema_id}{form.query}")
        except _Refused as refusal:
            if refusal.code == _NO_SCHEMA:
                raise BadMessage(f"The schema registry has no schema with the body's id, {schema_id}.") from None
            raise
        text, found_type = entry["schema"], entry.get("schemaType", "AVRO")
        if found_type != form.type:
            raise BadMessage(f"The body's schema, {schema_id}, is {found_type}, and the codec reads {form.name}.")
        referred = self._referred(entry.get("references"), {}) if form.needs_references else {}
        try:
            return form.parse(text, referred)
        except UnusableSchema as error:
            raise BadMessage(f"The body's schema, {schema_id}, does not parse: {error}") from None

    def _referred(self, references: Iterable[Any] | None, found: dict[str, str]) -> dict[str, str]:
        for reference in references or ():
            if reference["name"] not in found:
                path = f"/subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}"
                entry = self._call(f"{path}?deleted=true")
                self._referred(entry.get("references"), found)
                found[reference["name"]] = entry["schema"]
        return found

    def _submit(self, subject: str, schema_type: str, text: str, references: _References, *, register: bool) -> Any:
        """Registers a schema under the subject, or only looks it up there, and returns the registry's entry."""
        entry: dict[str, Any] = {"schema": text}
        if schema_type != "AVRO":  # It is the default, and the oldest registries refuse the field.
            entry["schemaType"] = schema_type
        if references:
            entry["references"] = [msgspec.to_builtins(self._reference_to(it, schema_type)) for it in references]
        try:
            return self._call(f"/subjects/{quote(subject, safe='')}{'/versions' if register else ''}", entry)
        except _Refused as refusal:
            if refusal.code in (_NO_SUBJECT, _NO_SCHEMA):
                raise ConfigError(f"The subject {subject!r} does not hold this schema. Register it first.") from None
            if refusal.code in (*_INCOMPATIBLE, _INVALID):
                fault = "invalid" if refusal.code == _INVALID else "incompatible with an earlier version"
                raise ConfigError(f"The registry finds the schema for {subject!r} {fault}. Change it.") from None
            raise

    def _reference_to(self, used: Reference | SchemaFile, schema_type: str) -> Reference:
        if isinstance(used, Reference):
            return used
        question = used.name, schema_type, used.text, used.imports
        if self._register:
            self._submit(*question, register=True)
        # Only a look-up is sure to give the version.
        return Reference(used.name, used.name, self._submit(*question, register=False)["version"])

    def _authorization(self) -> str | None:
        if self._token is None:
            return f"Basic {self._login}" if self._login else None
        try:
            token = self._token() if callable(self._token) else self._token
        except Exception as error:
            # Whatever the function raises is an outage. Its text is left out, since that may hold a secret.
            raise OSError(f"the function given as token= raised {type(error).__name__}") from None
        if not _is_token(token):
            raise OSError("the function given as token= did not return text without spaces")
        return f"Bearer {token}"

    def _call(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = Request(self._url + path, data, {"Accept": _MEDIA_TYPE, "Content-Type": _MEDIA_TYPE})
        # A redirect may lead to another host, which must not be given these.
        for name, value in self._headers.items():
            request.add_unredirected_header(name, value)
        if authorization := self._authorization():
            request.add_unredirected_header("Authorization", authorization)
        try:
            with urlopen(request, timeout=_TIMEOUT, context=self._tls) as response:
                return json.loads(response.read(_LARGEST_ANSWER))
        except HTTPError as response:
            raise _Refused(response) from None


def as_registry(given: SchemaRegistry | str | None) -> SchemaRegistry | None:
    """Returns the client for a codec's `registry` argument, which may be just a URL."""
    return SchemaRegistry(given) if isinstance(given, str) else given


def _is_token(token: object) -> bool:
    return isinstance(token, str) and bool(_TOKEN.fullmatch(token))
