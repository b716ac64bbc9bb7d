"""RabbitMQ behind the broker port.

Imports point down: `broker`; `consuming` and `letters`; `publishing`; `topology` and `formats`; `wire`; `settings`.
"""
