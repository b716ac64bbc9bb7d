"""Connections, channels and AMQP's bytes. Nothing here knows what a message is for."""
