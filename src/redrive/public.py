"""The names that `redrive` exports."""

from redrive.app import App
from redrive.batch import Batch
from redrive.codecs import Codec, Json
from redrive.errors import (
    BadMessage,
    BatchFailed,
    BrokerUnreachable,
    CircuitOpen,
    ConfigError,
    GuardError,
    PublishError,
    PublishRefused,
    PublishTimedOut,
    Rejected,
    Skip,
    Stopped,
    TimedOut,
    TooLarge,
    Unavailable,
    Unroutable,
)
from redrive.guard import Breaker, Bulkhead, Guard, LiveSettings, Rate
from redrive.injection.depends import Depends
from redrive.message import Headers, Message
from redrive.policy.backoff import Backoff
from redrive.policy.matchers import Status, When
from redrive.policy.rule import Rule
from redrive.policy.steps import DeadLetter, Ignore, Invalid, Pause, Retry, RetryLater, Stop
from redrive.policy.table import Policy
from redrive.publisher import Publisher
from redrive.routing.dispatcher import Dispatcher
from redrive.routing.router import Router
from redrive.routing.selectors import Field, Header, RoutingKey
from redrive.runtime import Runtime
from redrive.service import Service, ServiceOptions

__all__ = [
    "App",
    "Backoff",
    "BadMessage",
    "Batch",
    "BatchFailed",
    "Breaker",
    "BrokerUnreachable",
    "Bulkhead",
    "CircuitOpen",
    "Codec",
    "ConfigError",
    "DeadLetter",
    "Depends",
    "Dispatcher",
    "Field",
    "Guard",
    "GuardError",
    "Header",
    "Headers",
    "Ignore",
    "Invalid",
    "Json",
    "LiveSettings",
    "Message",
    "Pause",
    "Policy",
    "PublishError",
    "PublishRefused",
    "PublishTimedOut",
    "Publisher",
    "Rate",
    "Rejected",
    "Retry",
    "RetryLater",
    "Router",
    "RoutingKey",
    "Rule",
    "Runtime",
    "Service",
    "ServiceOptions",
    "Skip",
    "Status",
    "Stop",
    "Stopped",
    "TimedOut",
    "TooLarge",
    "Unavailable",
    "Unroutable",
    "When",
]
