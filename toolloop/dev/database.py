"""The engine's instances in SQLite, so that they outlive the process."""

import asyncio
import logging
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import durabletask.internal.orchestrator_service_pb2 as pb
from durabletask.testing.in_memory_backend import OrchestrationInstance

from toolloop.errors import SettingsError

FORMAT = 1


class Database:
    """One thread does all the work, so writes land in the order they were asked for."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._thread = ThreadPoolExecutor(1, "sqlite")
        self._closing = threading.Event()
        self._connection = sqlite3.connect(folder / "engine.db", timeout=0, autocommit=True, check_same_thread=False)
        try:
            # The lock lasts as long as the process, however that ends.
            self._connection.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS instances (id TEXT PRIMARY KEY, name TEXT, status INTEGER, events BLOB);"
            )
            if self._connection.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
                raise SettingsError(f"{folder} was written by a later release of toolloop.")
            self._connection.execute(f"PRAGMA user_version = {FORMAT}")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            advice = "Ask it with --url, stop it, or choose another --data."
            raise SettingsError(f"Another toolloop process is using {folder}. {advice}") from None

    async def save(self, instance: OrchestrationInstance) -> None:
        waiting = instance.dispatched_events + instance.pending_events
        events = pb.OrchestratorRequest(pastEvents=instance.history, newEvents=waiting).SerializeToString()
        row = (instance.instance_id, instance.name, instance.status, events)
        await self._execute("INSERT OR REPLACE INTO instances VALUES (?, ?, ?, ?)", row)

    async def delete(self, instance_id: str) -> None:
        await self._execute("DELETE FROM instances WHERE id = ?", (instance_id,))

    async def load(self, condition: str, *values: object) -> list[OrchestrationInstance]:
        instances = []
        rows = await self._execute(f"SELECT * FROM instances WHERE {condition}", values)
        for instance_id, name, status, data in rows:
            events = pb.OrchestratorRequest.FromString(data)
            history, waiting = list(events.pastEvents), list(events.newEvents)
            instances.append(OrchestrationInstance(instance_id, name, status, history=history, pending_events=waiting))
        return instances

    async def close(self) -> None:
        self._closing.set()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._connection.close)

    async def _execute(self, statement: str, values: tuple[object, ...]) -> list[Any]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._insist, statement, values)

    def _insist(self, statement: str, values: tuple[object, ...]) -> list[Any]:
        """Wait out a full disk here, where later writes stay behind this one."""
        while True:
            try:
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                    raise
                logging.getLogger("toolloop.host").warning("Waiting for the disk: %s.", error)
                if self._closing.wait(1):
                    raise
