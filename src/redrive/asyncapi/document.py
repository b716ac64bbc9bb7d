"""Builds the document: a channel for each source, and for each consumer an operation with its messages."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from redrive.asyncapi.schemas import SharedSchemas, free_key
from redrive.codecs.described import describe_body
from redrive.consumer import Consumer
from redrive.routing.selectors import Field, Header, MessageType, describe

_AVRO = "application/vnd.apache.avro+json;version=1.9.0"


def build_document(title: str, version: str, consumers: Iterable[Consumer]) -> dict[str, Any]:
    """Returns the AsyncAPI 3.0 document of these consumers. It names no server, so it can hold no credentials."""
    document = _Document()
    for consumer in consumers:
        document.add(consumer)
    return {
        "asyncapi": "3.0.0",
        "info": {"title": title, "version": version},
        "channels": document.channels,
        "operations": document.operations,
        "components": {"schemas": document.schemas.by_key},
    }


class _Document:
    def __init__(self) -> None:
        self.channels: dict[str, Any] = {}
        self.operations: dict[str, Any] = {}
        self.schemas = SharedSchemas()
        self._channel_keys: dict[str, str] = {}

    def add(self, consumer: Consumer) -> None:
        subscription, dispatch = consumer.subscription, consumer.dispatch
        channel = self._channel_of(consumer)
        handlers: Mapping[Any, Consumer] = dispatch.by_type if dispatch else {None: consumer}
        messages, references = self.channels[channel]["messages"], []
        for message_type, handler in handlers.items():
            name = handler.handler_name if message_type is None else str(message_type)
            key = free_key(name, messages)
            messages[key] = {"name": name, **self._message(handler, key, dispatch and dispatch.by, message_type)}
            references.append({"$ref": f"#/channels/{channel}/messages/{key}"})
        self.operations[free_key(f"{channel}.{subscription.group}", self.operations)] = {
            "action": "receive",
            "channel": {"$ref": f"#/channels/{channel}"},
            "summary": f"Consumed in the group {subscription.group}.",
            **({"description": dispatch.description} if dispatch else {}),
            "messages": references,
        }

    def _channel_of(self, consumer: Consumer) -> str:
        name, pattern = consumer.subscription.name, consumer.subscription.pattern
        if name not in self._channel_keys:
            key = self._channel_keys[name] = free_key(name, self.channels)
            about = {"description": f"Every topic whose whole name matches `{pattern.pattern}`."} if pattern else {}
            self.channels[key] = {"address": None if pattern else name, **about, "messages": {}}
        return self._channel_keys[name]

    def _message(self, consumer: Consumer, key: str, by: Any, message_type: MessageType | None) -> dict[str, Any]:
        body = describe_body(consumer.binding.codec, consumer.binding.body_type)
        # A callable object, such as a partial, would give the docstring of its class.
        notes = [inspect.getdoc(consumer.handler) if inspect.isroutine(consumer.handler) else None, *body.notes]
        message: dict[str, Any] = {"contentType": body.content_type}
        if body.schema and body.schema_format == "avro":
            message["payload"] = {"schemaFormat": _AVRO, "schema": body.schema}
        elif body.schema:
            message["payload"] = self.schemas.add(body.schema, key)
        if isinstance(by, Field) and body.schema_format == "json":
            # The handler's class need not declare the field.
            message["payload"] = {"allOf": [message.get("payload", {}), _having(by.name, message_type)]}
        elif isinstance(by, Header):
            message["headers"] = _having(by.name, message_type)
        elif by:
            notes.append(f"It is chosen when {describe(by)} is `{message_type}`.")
        message["description"] = "\n\n".join(filter(None, notes))
        return {word: value for word, value in message.items() if value}


def _having(name: str, value: object) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"const": value}}, "required": [name]}
