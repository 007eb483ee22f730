"""A soak: under a steady mixed load on data of constant size, nothing that the server holds may grow."""

import argparse
import csv
import os
import signal
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from dataset import CACHE
from report import cpu_seconds, memory_mib, print_header, print_row
from server_probes import http_get, metric
from soak_tables import writers
from soak_visits import VISITS
from tarn_server import Server, tarn_binary

SAMPLE_SECONDS = 3.7  # In step with none of the load's periods.
# Small enough that every cache is full, and every history at its limit, within the first quarter of an hour.
SETTINGS = """
threads = 2
memory_limit = "512MiB"
data_cache = "2MiB"
cache_size = "8MiB"
[optimizer]
cleanup_seconds = 5
[limits]
statement_memory = "64MiB"
"""
# A figure grows if it rises by more than this share, and by more than its unit's noise.
TOLERANCE = 0.1
NOISE = {"MiB": 0.5, "count": 3}

# A Hudi table keeps the record of every commit that it ever had.
HUDI_ARCHIVE = "/.hoodie/archived"

# By name and unit.
Sample = dict[tuple[str, str], float]


def folder_sample(name: str, folder: Path) -> Sample:
    files = folders = size = 0
    for parent, _, names in os.walk(folder):
        if parent.endswith(HUDI_ARCHIVE):
            continue
        folders += 1
        for file in names:
            with suppress(FileNotFoundError):
                size += os.stat(f"{parent}/{file}").st_size
                files += 1
    return {
        (f"{name}: files", "count"): files,
        (f"{name}: folders", "count"): folders,
        (f"{name}: size", "MiB"): size / 2**20,
    }


def state_sample(path: Path) -> Sample:
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        counts = {name: db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in sorted(tables)}
    size = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    return {("State: size", "MiB"): size / 2**20} | {
        (f"State: rows of `{name}`", "count"): count for name, count in counts.items()
    }


def sample(server: Server) -> Sample:
    pid, lines = server.process.pid, http_get(server, "/metrics")[1].splitlines()
    metrics = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    gauges = ("tarn_query_memory_bytes", "tarn_data_cache_bytes", "tarn_cache_bytes")
    return {
        ("Resident memory", "MiB"): memory_mib(pid, "VmRSS"),
        **{(f"`{name}`", "MiB"): float(metrics[name]) / 2**20 for name in gauges},
        ("Descriptors", "count"): len(os.listdir(f"/proc/{pid}/fd")),
        ("Threads", "count"): len(os.listdir(f"/proc/{pid}/task")),
        ("Sessions", "count"): float(metrics["tarn_sessions"]),
        ("Series in `/metrics`", "count"): len(metrics),
        **state_sample(server.data_dir / "catalog.db"),
        **folder_sample("Warehouse", server.data_dir / "warehouse"),
        **folder_sample("Spill", server.data_dir / "spill"),
    }


class Load:
    """Runs each step at its own pace, in a thread of its own. A step that raises is a fault of the run."""

    def __init__(self, steps: Sequence[tuple[Callable[[int], None], float]]) -> None:
        self.over, self.faults = threading.Event(), Counter[str]()
        self.threads = [threading.Thread(target=self.repeat, args=step, daemon=True) for step in steps]
        for thread in self.threads:
            thread.start()

    def repeat(self, step: Callable[[int], None], period: float) -> None:
        turn, due = 0, time.monotonic()
        while not self.over.wait(max(0, due - time.monotonic())):
            due = max(due + period, time.monotonic())
            self.attempt(partial(step, turn))
            turn += 1

    def attempt(self, work: Callable[[], None]) -> None:
        try:
            work()
        except BaseException as error:  # pytest's failures are no `Exception`.
            place = traceback.extract_tb(error.__traceback__)[1].name
            kind = f"{type(error).__name__} in {place}"
            if not self.faults[kind]:
                traceback.print_exc()
            self.faults[kind] += 1

    def stop(self) -> None:
        self.over.set()
        for thread in self.threads:
            thread.join()


def watch(server: Server, seconds: float, path: Path) -> list[Sample]:
    samples, start = [], time.monotonic()
    with path.open("w", buffering=1, newline="") as file:
        log = csv.writer(file)
        while (elapsed := time.monotonic() - start) < seconds:
            samples.append(found := sample(server))
            if len(samples) == 1:
                log.writerow(["Seconds", "CPU seconds", *(name for name, _ in found)])
            log.writerow(
                round(value, 2) for value in (elapsed, cpu_seconds(server.process.pid), *found.values())
            )
            time.sleep(SAMPLE_SECONDS)
    return samples


def judge(samples: Sequence[Sample]) -> list[str]:
    """Prints each quarter's median, and gives what grew from the second to the last. The first warms up."""
    count, grown = len(samples), []
    quarters = [samples[count * at // 4 : count * (at + 1) // 4] for at in range(4)]
    print_header("Median of", "First quarter", "Second", "Third", "Last", "Flat")
    for name, unit in samples[0]:
        medians = [statistics.median(found[name, unit] for found in quarter) for quarter in quarters]
        grows = medians[3] - medians[1] > max(TOLERANCE * medians[1], NOISE[unit])
        figures = (f"{median:,.1f} MiB" if unit == "MiB" else f"{median:,.0f}" for median in medians)
        print_row(name, *figures, "NO" if grows else "yes")
        grown += [name] * grows
    return grown


def soak(server: Server, minutes: float, samples_path: Path) -> list[str]:
    """Gives what went wrong."""
    tables = writers(server)
    load = Load(
        [(writer.step, period) for writer, period in tables]
        + [(partial(visit, server), period) for visit, period in VISITS]
    )
    samples = watch(server, minutes * 60, samples_path)
    load.stop()
    for writer, _ in tables:
        load.attempt(writer.check)

    grown = judge(samples)
    statements, commits = (
        metric(server, f"tarn_{name}") for name in ("statement_seconds_count", "commits_total")
    )
    share = cpu_seconds(server.process.pid) / (minutes * 60)
    print(f"\n{statements:,.0f} statements and {commits:,.0f} commits took {share:.0%} of a core.")
    return [
        *(f"{name} grew" for name in grown),
        *(f"{kind}, {count} times" for kind, count in load.faults.items()),
        *(line for line in server.log_path.read_text().splitlines() if "ERROR" in line or "panicked" in line),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run soak", description=__doc__)
    meaning = "how long it lasts; in a short run, caches and histories are still filling (default: 60)"
    parser.add_argument("--minutes", type=float, default=60, help=meaning)
    parser.add_argument("--samples", type=Path, default=Path(os.devnull), help="a CSV file for every sample")
    options = parser.parse_args()
    if options.minutes < 1:
        parser.error("--minutes must be at least 1")
    # Leaves by way of the `with` blocks, which stop the server and remove its files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    CACHE.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        settings = Path(scratch) / "tarn.toml"
        settings.write_text(SETTINGS)
        env = {"TARN_SELF_OPTIMIZING": "true", "TARN_STATE": None}
        with Server(
            Path(scratch) / "data", ["--config", str(settings)], env, tarn_binary("release")
        ) as server:
            faults = soak(server, options.minutes, options.samples)
    if faults:
        sys.exit("\n".join(["The soak failed:", *faults]))


if __name__ == "__main__":
    main()
