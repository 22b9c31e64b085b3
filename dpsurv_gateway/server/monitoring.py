"""Logs and metrics. Both are written once an answer has gone, and hold names from closed sets.

Neither has a duration, a body, a path or an exception's text. The process's memory and processor
time are left out too, since they follow the registry's size.
"""

import json
import logging
import os
from datetime import UTC, datetime
from typing import Any

from prometheus_client import CollectorRegistry, Counter, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

log = logging.getLogger("dpsurv.server")


class JsonLines(logging.Formatter):
    """Of an exception it keeps only the class."""

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="seconds")
        line = {"at": at, "level": record.levelname.lower(), "event": record.getMessage().strip()}
        if record.exc_info and record.exc_info[0]:
            # asyncio writes the exception's text into the message as well.
            line |= {"event": "fault", "fault": record.exc_info[0].__name__}
        return json.dumps(line | getattr(record, "fields", {}))


LOGGING: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {log.name: {"level": "INFO"}},
}


class Monitor:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        if shared:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._requests = Counter(
            "dpsurv_requests",
            "Requests that have been answered.",
            ["operation", "status"],
            registry=None if shared else self._registry,
        )

    def answered(self, operation: str, status: int, user: str | None, error: str | None) -> None:
        self._requests.labels(operation, status).inc()
        fields = {"operation": operation, "status": status, "user": user, "error": error}
        log.info("request", extra={"fields": fields})

    def metrics(self) -> bytes:
        return generate_latest(self._registry)
