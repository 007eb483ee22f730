"""Each operation's processor time at a usual size and at ten times that, to find what grows too fast."""

import argparse
import signal
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import scale_statements as statements
import scale_tables as tables
from dataset import CACHE
from report import print_header, print_row
from scale_meter import Cost, Meter

# Below this, the noise of a measurement is as large as the measurement.
NOTICEABLE_SECONDS = 0.03
# Each with its usual size.
DIMENSIONS: dict[str, tuple[Callable[[Meter, int], None], int]] = {
    "columns": (tables.columns, 200),
    "partitions": (tables.partitions, 1000),
    "snapshots": (tables.snapshots, 200),
    "tables": (tables.tables, 300),
    "in-list": (statements.in_list, 5000),
    "values": (statements.values, 2000),
    "subqueries": (statements.branches_of_a_query, 50),
    "terms": (statements.terms, 150),
    "merge-clauses": (statements.merge_clauses, 20),
    "joins": (statements.joins, 6),
    "statements": (statements.statements, 100),
    "references": (tables.references, 100),
    "schemas": (tables.schemas, 100),
    "delete-files": (tables.delete_files, 200),
    "namespaces": (tables.namespaces, 200),
    "hudi-commits": (tables.hudi_commits, 50),
    "hudi-partitions": (tables.hudi_partitions, 200),
}


def costs_at(
    work: Callable[[Meter, int], None], size: int, patience: float, repeats: dict[str, int]
) -> dict[str, Cost]:
    with (
        tempfile.TemporaryDirectory(dir=CACHE) as scratch,
        closing(Meter(Path(scratch), patience, repeats)) as meter,
    ):
        work(meter, size)
        return meter.costs


def compare(dimension: str, patience: float) -> list[bool]:
    """Prints the costs at both sizes, and gives for each operation whether it met its target."""
    work, size = DIMENSIONS[dimension]
    repeats: dict[str, int] = {}
    usual, tenfold = (costs_at(work, n, patience, repeats) for n in (size, 10 * size))
    print_header(dimension, f"{size:,}, ms", f"{10 * size:,}, ms", "Ratio", "Target", "Met")
    verdicts = []
    for name, small in usual.items():
        large = tenfold[name]
        ratio, target, over = large.seconds / small.seconds, large.growth.value, "over " * large.gave_up
        verdicts.append(not large.gave_up and (ratio <= target or large.seconds < NOTICEABLE_SECONDS))
        times = f"{small.seconds * 1000:,.1f}", f"{over}{large.seconds * 1000:,.1f}"
        print_row(name, *times, f"{over}{ratio:.1f}×", f"{target}×", "yes" if verdicts[-1] else "NO")
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run scale", description=__doc__)
    parser.add_argument("--only", choices=DIMENSIONS, action="append", help="a dimension; it can be repeated")
    meaning = "the processor seconds after which an operation is given up (default: 30)"
    parser.add_argument("--patience", type=float, default=30, help=meaning)
    options = parser.parse_args()
    # Leaves by way of the `with` blocks, which stop the servers and remove their files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    CACHE.mkdir(parents=True, exist_ok=True)

    verdicts = [
        met for dimension in options.only or DIMENSIONS for met in compare(dimension, options.patience)
    ]
    print(f"\n{sum(verdicts)} of {len(verdicts)} operations met their targets.")


if __name__ == "__main__":
    main()
