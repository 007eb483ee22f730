"""Measuring the processor time that a server of its own spends on each operation, at one size."""

import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import psycopg
from server_probes import http_get
from tarn_server import Server, tarn_binary

REST = "/api/iceberg/rest/v1/lake"
# A query that takes less at the usual size is run three times, and its best counts.
QUICK_SECONDS = 0.1
IDLE_SECONDS = 5
RESTING_SHARE = 0.01


class Growth(Enum):
    """How an operation's cost may follow the size. The value is the most that ten times may cost."""

    NONE = 3
    LINEAR = 20


@dataclass(frozen=True)
class Cost:
    seconds: float
    growth: Growth
    # It was stopped, so it would have cost more.
    gave_up: bool = False


class Meter:
    def __init__(self, folder: Path, patience: float, repeats: dict[str, int]) -> None:
        """Both sizes share `repeats`, so that their caches are equally warm."""
        self.folder, self.patience, self.repeats = folder, patience, repeats
        self.costs: dict[str, Cost] = {}
        self.start()

    def start(self, optimizing: bool = False) -> None:
        env = {"TARN_SELF_OPTIMIZING": str(optimizing).lower()}
        self.server = Server(self.folder / "data", env=env, binary=tarn_binary("release"))
        # psycopg would prepare a statement on its sixth run.
        self.db = psycopg.connect(self.server.pg_url, autocommit=True, prepare_threshold=None)

    def close(self) -> None:
        self.db.close()
        self.server.stop()

    def clock(self) -> float:
        """The id is what `clock_getcpuclockid` gives. /proc counts only hundredths of a second."""
        return time.clock_gettime(~self.server.process.pid << 3 | 2)

    def prepare(self, *statements: str) -> None:
        for sql in statements:
            self.db.execute(sql)

    def measure(self, name: str, work: Callable[[], object], growth: Growth = Growth.LINEAR) -> float:
        """Planning can't be cancelled, so a server that takes too long is killed, and started again."""
        start, ended, gave_up = self.clock(), threading.Event(), threading.Event()

        def watch() -> None:
            while not ended.wait(0.2):
                if self.clock() - start > self.patience:
                    gave_up.set()
                    return self.server.process.kill()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            work()
        except Exception as error:
            if not gave_up.is_set():
                error.add_note(f"The operation was: {name}")
                raise
        finally:
            ended.set()
            watcher.join()
        if gave_up.is_set():
            self.close()
            self.start()
        cost = Cost(self.patience, growth, True) if gave_up.is_set() else Cost(self.clock() - start, growth)
        self.costs[name] = min(self.costs.get(name, cost), cost, key=lambda cost: cost.seconds)
        return cost.seconds

    def repeat(self, name: str, work: Callable[[], object], growth: Growth = Growth.LINEAR) -> None:
        is_quick = self.measure(name, work, growth) < QUICK_SECONDS
        for _ in range(self.repeats.setdefault(name, 2 * is_quick)):
            if not self.costs[name].gave_up:
                self.measure(name, work, growth)

    def run(self, sql: str, rows: int | None) -> None:
        count = self.db.execute(sql).rowcount
        assert rows in (None, count), f"{count} rows, not {rows}"

    def change(self, name: str, sql: str, rows: int | None = None, growth: Growth = Growth.LINEAR) -> None:
        """`rows` is how many it must change or give."""
        self.measure(name, lambda: self.run(sql, rows), growth)

    def query(self, name: str, sql: str, rows: int | None, growth: Growth = Growth.LINEAR) -> None:
        self.repeat(name, lambda: self.run(sql, rows), growth)

    def rest(self, name: str, path: str, growth: Growth = Growth.LINEAR) -> None:
        def get() -> None:
            status, body = http_get(self.server, f"{REST}/{path}")
            assert status == 200, body

        self.repeat(name, get, growth)

    def psql(self, command: str, growth: Growth = Growth.LINEAR) -> None:
        line = ["psql", "-X", self.server.pg_url, "-c", command]
        self.repeat(f"`{command}`", lambda: subprocess.run(line, check=True, capture_output=True), growth)

    def restart(self) -> None:
        """Empties the caches."""
        self.close()
        self.start()
        self.costs["Start"] = Cost(self.clock(), Growth.NONE)

    def restart_optimizing(self) -> None:
        """Self-optimizing looks at every table, does what they need, and then should rest."""

        def settle() -> None:
            before = -1.0
            while (now := self.clock()) - before > RESTING_SHARE:
                before = now
                time.sleep(IDLE_SECONDS)

        self.close()
        self.start(optimizing=True)
        self.measure("Self-optimizing, until it rests", settle)
        self.measure(f"Idle for {IDLE_SECONDS} s", lambda: time.sleep(IDLE_SECONDS))
