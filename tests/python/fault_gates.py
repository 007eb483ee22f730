"""Proxies before the store and the catalog, which name each call, and fail the one that a case picks."""

import re
import socket
import socketserver
import struct
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from fault_proxy import HttpRelay, Proxy, Request, hang_up
from server_probes import wait_until

# "late" arrives once the client has its answer, and "later" only after the table's next commit.
WAYS = ("error", "lost reply", "late", "later", "crash")
# A held call to the catalog keeps its locks, for which the operation may be waiting.
HOLD_SECONDS = 1
HEARTBEAT = re.compile(r"\b(servers|questions)\b")
ID_OR_TIME = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]{5,}")


class Call(NamedTuple):
    to: str
    what: str
    writes: bool
    nth: int


class Case(NamedTuple):
    call: Call
    way: str

    def __str__(self) -> str:
        to, what, writes, nth = self.call
        return f"{self.way} in {to} {'write' if writes else 'read'} {what} #{nth}"


def cases_of(calls: Sequence[Call]) -> list[Case]:
    """A read has no effect that could come late. No commit can pass a held call to the catalog."""
    return [
        Case(call, way)
        for call in calls
        for way in WAYS
        if (way != "late" or call.writes) and (way != "later" or (call.writes and call.to == "store"))
    ]


class Trap:
    """Counts the calls of one trial, and picks out that of its case."""

    def __init__(self, case: Case | None, kill: Callable[[], object]) -> None:
        self.case, self.kill = case, kill
        self.calls: list[Call] = []
        self.is_set, self.has_sprung = True, False
        self.released, self.delivered = threading.Event(), threading.Event()
        self._counts, self._lock = Counter(), threading.Lock()

    def way_for(self, to: str, what: str, writes: bool) -> str | None:
        with self._lock:
            if not self.is_set:
                return None
            self._counts[what] += 1
            self.calls.append(call := Call(to, what, writes, self._counts[what]))
            if not self.case or call != self.case.call:
                return None
            self.has_sprung = True
            if self.case.way == "crash":
                self.kill()
            return self.case.way

    def unset(self) -> None:
        with self._lock:
            self.is_set = False

    def deliver(self, way: str) -> None:
        if self.has_sprung and self.case.way == way:
            self.released.set()
            wait_until(self.delivered.is_set, "the held call has arrived")


class Gate(Proxy):
    trap: Trap | None = None

    def way_for(self, to: str, what: str, writes: bool) -> str | None:
        return self.trap and self.trap.way_for(to, what, writes)

    def is_idle(self) -> bool:
        return not self._clients


class StoreRelay(HttpRelay):
    server: Gate

    def relay(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(length))
        if len(request.body) < length:
            return hang_up(self.connection)
        trap, writes = self.server.trap, self.command not in ("GET", "HEAD")
        # A Hudi lease is renewed by the clock, so not at any one step.
        is_renewal = self.command == "PUT" and "/.aux/" in self.path and "If-None-Match" not in self.headers
        way = None if is_renewal else self.server.way_for("store", self.name(), writes)
        if way == "error":
            return self.answer(500, [], b"<Error><Code>InternalError</Code></Error>", False)
        if way in ("late", "later"):
            hang_up(self.connection)
            trap.released.wait()
        reply = self.forward(request, None)
        if way:
            hang_up(self.connection)
            trap.delivered.set()
        else:
            self.answer(*reply, False)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def name(self) -> str:
        """The same in every trial: without the bucket, and with `*` for ids and times."""
        path = re.sub(r"^/\w+/?|delimiter=/&|list-type=2&", "", unquote(self.path))
        return f"{self.command} {ID_OR_TIME.sub('*', path)}"


def simple_query(sql: str) -> bytes:
    return b"Q" + struct.pack("!I", len(sql) + 5) + sql.encode() + b"\0"


class CatalogRelay(socketserver.StreamRequestHandler):
    """Reads the Postgres protocol, in which a prepared statement is run by its name alone."""

    server: Gate
    FAIL = "DO $$ BEGIN RAISE disk_full; END $$"

    def handle(self) -> None:
        self.is_cut = False
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            replies = threading.Thread(target=self.pass_replies, args=(target,), daemon=True)
            replies.start()
            trap = None
            with suppress(OSError, struct.error):
                trap = self.pass_requests(target)
            # Postgres hangs up once it has done all that it was sent.
            with suppress(OSError):
                target.shutdown(socket.SHUT_WR)
            replies.join()
            if trap:
                trap.delivered.set()

    def read_body(self) -> bytes:
        length = self.rfile.read(4)
        return length + self.rfile.read(struct.unpack("!I", length)[0] - 4)

    def batches(self) -> Iterator[tuple[bytes, str | None]]:
        """What the client sends before it waits, and the statement that this runs."""
        yield self.read_body(), None
        prepared, batch, sql = {}, b"", None
        while kind := self.rfile.read(1):
            body = self.read_body()
            batch, texts = batch + kind + body, body[4:].split(b"\0")
            if kind == b"P":
                prepared[texts[0]] = texts[1]
            elif kind in b"BQ":
                sql = " ".join((prepared[texts[1]] if kind == b"B" else texts[0]).decode().split())
            if kind not in b"PBDEC":
                yield batch, sql
                batch, sql = b"", None

    def pass_requests(self, target: socket.socket) -> Trap | None:
        for batch, sql in self.batches():
            trap, way = self.server.trap, None
            if sql and not HEARTBEAT.search(sql):
                way = self.server.way_for(
                    "catalog", sql[:60], not sql.startswith(("SELECT", "BEGIN", "ROLLBACK"))
                )
            if way == "error":
                target.sendall(simple_query(f"ROLLBACK; {self.FAIL}" if sql == "COMMIT" else self.FAIL))
                continue
            self.is_cut = bool(way)
            if way == "late":
                hang_up(self.request)
                trap.released.wait(HOLD_SECONDS)
            target.sendall(batch)
            if way:
                return trap
        return None

    def pass_replies(self, target: socket.socket) -> None:
        with suppress(OSError):
            while data := target.recv(65536):
                if not self.is_cut:
                    with suppress(OSError):
                        self.request.sendall(data)
        hang_up(self.request)
