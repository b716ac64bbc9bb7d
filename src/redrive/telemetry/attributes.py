"""The names of span attributes that more than one module sets. Importing them loads none of OpenTelemetry."""

ROUTING_KEY = "messaging.rabbitmq.destination.routing_key"
