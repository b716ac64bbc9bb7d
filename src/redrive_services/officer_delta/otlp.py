"""Sends log records to an OpenTelemetry collector."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Handler(logging.Handler):
    def __init__(self, provider: LoggerProvider) -> None:
        super().__init__()
        self._provider = provider

    def emit(self, record: logging.LogRecord) -> None:
        self._provider.get_logger(record.name).emit(
            timestamp=int(record.created * 1e9),
            # DEBUG is 5 there, and each further level adds four.
            severity_number=SeverityNumber(min(record.levelno // 10, 5) * 4 + 1),
            severity_text=record.levelname,
            body=record.getMessage(),
            attributes={name: value for name, value in vars(record).items() if name not in _STANDARD},
        )


@asynccontextmanager
async def exporting(url: str, service: str) -> AsyncIterator[None]:
    """Exports the service's logger and redrive's."""
    provider = LoggerProvider(resource=Resource.create({"service.name": service}), shutdown_on_exit=False)
    provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(endpoint=f"{url}/v1/logs")))
    handler, loggers = _Handler(provider), [logging.getLogger(name) for name in (service, "redrive")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        await asyncio.to_thread(provider.shutdown)
