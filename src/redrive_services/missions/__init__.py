"""The Emergency Response Demo's mission service: commands and location updates in, routed missions and events out."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redrive import (
    App,
    Backoff,
    BadMessage,
    DeadLetter,
    Ignore,
    Invalid,
    Policy,
    Retry,
    Rule,
    Service,
    ServiceOptions,
    Stop,
    TooLarge,
    Unavailable,
)
from redrive.codecs import CloudEvent, CloudEvents
from redrive_services.missions.api import web_application
from redrive_services.missions.dispatch import Dispatch
from redrive_services.missions.inbound import Channel, Skipped, Unreadable
from redrive_services.missions.model import Mission, encode
from redrive_services.missions.planner import Planner
from redrive_services.missions.properties_file import read_properties
from redrive_services.missions.settings import Settings, read_settings
from redrive_services.missions.stores import open_store

_JSON = "application/json"


def policy_for(strategy: str, settings: Settings) -> Policy:
    """Returns the policy for a channel's `failure-strategy`."""
    waiting = Retry(None, Backoff(settings.delay, max=settings.longest_delay, jitter=0))
    anything = (BadMessage, Exception)
    rules = {
        "pause": [Rule((BadMessage, TooLarge), Invalid()), Rule(Unavailable, waiting)],
        "ignore": [Rule(anything, Ignore())],
        # The original passes over a payload that it cannot read, so senders may rely on that stopping nothing.
        "fail": [Rule(Unreadable, Invalid()), Rule(anything, Stop())],
        "dead-letter-queue": [Rule(anything, DeadLetter())],
    }
    return Policy(Rule(Skipped, Ignore()), *rules[strategy])


def service(options: ServiceOptions) -> Service:
    """Builds the service from its properties and the command line's options."""
    settings = read_settings(read_properties(os.environ), options)
    planner, events = Planner(settings.mapbox), CloudEvents()

    async def publish(type: str, id: str, mission: Mission) -> None:
        event = CloudEvent(type=type, source=settings.events_source, id=id, datacontenttype=_JSON, data=encode(mission))
        headers = {"ce_datacontenttype": _JSON}
        await app.publish(settings.events_topic, event, key=mission.incident_id, headers=headers, codec=events)

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        if logging.root.level == logging.INFO:  # Any other level was set with --log-level, which wins.
            logging.root.setLevel(settings.log_level)
        async with open_store(settings.store_to_run_on()) as dispatch.store, planner.in_use():
            yield

    dispatch = Dispatch(planner, publish)
    kafka = {**settings.kafka_security, "auto.offset.reset": settings.offset_reset}
    app = App("mission-service", lifespan=lifespan, kafka=kafka)
    for channel, handler in (settings.commands, dispatch.create_mission), (settings.updates, dispatch.update_location):
        app.consumer(
            channel.topic,
            group=channel.group,
            order="partition",
            park_for=0,  # As in the original, a partition goes on past a dead letter.
            # A long run of skipped records is normal, as after a clear. The brake would hold its partition for ever.
            brake=None,
            codec=Channel(quoted=channel is settings.commands),
            policy=policy_for(channel.strategy, settings),
            error=channel.dead_letters,
        )(handler)
    channels = [settings.commands.name, settings.updates.name, "mission-event"]
    web = web_application(app, channels, lambda: dispatch.store)
    return Service(app, broker=settings.broker, web=web, http=settings.http, own_health=True)
