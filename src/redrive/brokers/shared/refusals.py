"""Refuses at start-up what a broker's capabilities cannot honour."""

from redrive.brokers.port import Capabilities
from redrive.brokers.subscription import Subscription, name_of
from redrive.errors import ConfigError
from redrive.values import spell_duration


def refuse_unsupported(subscription: Subscription, capabilities: Capabilities, *, has_state: bool) -> None:
    """Raises `ConfigError`, with the way out, if the consumer needs more than the broker can do."""
    if subscription.pattern and not capabilities.patterns:
        raise ConfigError(
            f"The source {subscription.name} is a pattern, and only Kafka can match topics by pattern. "
            "On this broker, give a list of their names."
        )
    if subscription.needs_routing_key and not capabilities.amqp_envelope:
        raise ConfigError(
            f"{subscription.name}: only RabbitMQ has routing keys, so every message would be invalid here. "
            "Dispatch by Field(name) or Header(name) instead of RoutingKey()."
        )
    if not capabilities.typed_addresses:
        subscription.refuse_loops(name_of)
    if capabilities.no_store_because and not has_state:
        raise ConfigError(
            f"redrive cannot keep its own records on this broker, because {capabilities.no_store_because}. "
            "Keep them in PostgreSQL: pass --state postgresql://HOST/DATABASE (state= in Python), or set REDRIVE_STATE."
        )
    if subscription.order != "none" and not capabilities.keeps_order:
        raise ConfigError(f"{subscription.name}: this broker does not keep messages in order. Say so with order=None.")
    if subscription.parks and not capabilities.parks:
        raise ConfigError(
            f"{subscription.name}: this broker cannot park messages behind a dead letter, so a replay would run out of "
            "order. Accept that with park_for=0."
        )
    longest = capabilities.max_delay
    if longest is not None and max(subscription.delays, default=0) > longest:
        raise ConfigError(
            f"{subscription.name}: RetryLater would wait longer than this broker can, which is "
            f"{spell_duration(longest)}. Give its Backoff a max."
        )
