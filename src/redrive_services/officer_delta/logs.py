"""The original's log lines and their context. Ids are logged; nothing else of a delta is."""

import logging
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from redrive import BadMessage, ConfigError, Message
from redrive_services.officer_delta.appointments import REFUSALS
from redrive_services.officer_delta.delta import Envelope
from redrive_services.officer_delta.settings import Settings

NAMESPACE = "officer-delta-processor"
logger = logging.getLogger(NAMESPACE)


class RecordLog:
    """Logs the start of one try, and its end."""

    def __init__(self, envelope: Envelope, message: Message, settings: Settings) -> None:
        self._settings, self._attempt = settings, message.attempt
        self.context: dict[str, object] = {
            "request_id": envelope.context_id,
            "retry_count": message.attempt - 1,
            "topic": message.read_from,
            "partition": message.partition,
            "offset": message.position,
        }

    def info(self, text: str) -> None:
        """Logs a line with the record's context."""
        logger.info(text, extra=self.context)

    def __enter__(self) -> "RecordLog":
        self.info("Processing the record")
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.info("Processed the record")
        elif isinstance(error, Exception):
            route = self._route(error)
            level = logging.ERROR if route in ("invalid", "error") else logging.INFO
            outcome = f", and goes to {self._settings.topic}-{route}" if route else ""
            logger.log(level, "The record failed%s: %s: %s", outcome, type(error).__name__, error, extra=self.context)

    def _route(self, error: Exception) -> str | None:
        if isinstance(error, BadMessage) or getattr(error, "status", None) in REFUSALS:
            return "invalid"
        if self._settings.pause_on_outage:
            return None  # It depends on how other records fare. The runtime logs where it ends.
        return "retry" if self._attempt < self._settings.tries else "error"


@asynccontextmanager
async def logging_set_up(settings: Settings) -> AsyncIterator[None]:
    """Exports logs over OTLP during the block, if that is switched on, and logs the start-up line."""
    async with _exporting(settings.otlp_url) if settings.otlp_url else nullcontext():
        logger.info("Sending to %s", settings.api_url, extra={"request_id": "uninitialised"})
        yield


def _exporting(url: str) -> AbstractAsyncContextManager[None]:
    try:
        from redrive_services.officer_delta.otlp import exporting
    except ModuleNotFoundError:
        raise ConfigError(
            "OTEL_LOG_ENABLED needs redrive's 'otlp' extra. To add that here, run: "
            "pip install opentelemetry-sdk opentelemetry-exporter-otlp-proto-http"
        ) from None
    return exporting(url, NAMESPACE)
