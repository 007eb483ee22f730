"""Takes each conflict check out of Tarn in turn, and shows that the simulation then fails.

Usage: conflict_mutants.py [SEEDS [NAME...]] [-- arguments for cargo]

A copy of the source gets a switch at each check, so it is built once. A check that survives is a failure.
One that stands behind another has an excuse, and is tried only if it is named.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
VALIDATE = "iceberg/commit/validate.rs"
CARRY = "iceberg/maintain/carry.rs"


@dataclass(frozen=True)
class Check:
    name: str
    file: str
    code: str
    #: In it, `$` is the code, and `OFF` is true when the check is taken out.
    switched: str = "(!OFF && $)"
    #: One that fails without it. It is tried first, and goes stale when the simulation's mix changes.
    seed: int = 0
    #: Why no run can miss it.
    excuse: str = ""


CHECKS = [
    Check("swap", "catalog/version.rs", "removed.as_deref() != Some(expected)", seed=0),
    Check(
        "same table",
        "iceberg/commit/mod.rs",
        "head.metadata().uuid() != draft.base.metadata().uuid()",
        seed=27,
    ),
    Check(
        "references",
        VALIDATE,
        "Operation::History { .. } =>",
        "Operation::History { .. } if OFF => {} $",
        seed=2,
    ),
    Check("columns", VALIDATE, "before.current_schema() != now.current_schema()", seed=4),
    Check("format version", VALIDATE, "before.format_version() != now.format_version()", seed=24),
    Check("row ids", VALIDATE, "head.has_numbered(&base)", seed=479),
    Check(
        "spec ids", VALIDATE, "before.partition_spec_by_id(*id) != now.partition_spec_by_id(*id)", seed=2033
    ),
    Check("definition", VALIDATE, "definition(before) != definition(now)", seed=4),
    Check("dropped branch", VALIDATE, "now.snapshot_for_ref(name).is_none()", seed=185),
    Check(
        "rollback",
        VALIDATE,
        'bail!(Conflict, "the snapshot that was read',
        "if OFF { return Ok(Vec::new()); } $",
        seed=18,
    ),
    Check("reads", VALIDATE, "matching(&Predicate::or(reads), ANY_EVENT)?;", "if !OFF { $ }", seed=20),
    Check(
        "reads of other tables",
        "sql/transaction/commit.rs",
        "self.mode.serializable && !draft.reads.is_empty()",
        seed=20,
    ),
    Check(
        "overwrite",
        VALIDATE,
        "Intent::OverwriteWhere(filter) =>",
        "Intent::OverwriteWhere(_) if OFF => {} $",
        seed=12,
    ),
    Check("overwritten partitions", VALIDATE, "written.contains(&(file.spec_id, &file.partition))", seed=42),
    Check("overwrite of another spec", VALIDATE, "!specs.contains(&file.spec_id)", seed=501),
    Check(
        "touched files",
        VALIDATE,
        "untouched_by_others(head, &rows.touched, &rivals)?;",
        "if !OFF { $ }",
        seed=4,
    ),
    Check("file removed", VALIDATE, "paths.contains(&storage.identity(&file.path))", seed=4),
    Check("file gained deletes", VALIDATE, "paths.contains(&storage.identity(target))", seed=61),
    Check("global equality deletes", VALIDATE, "(everywhere && !paths.is_empty())", seed=52),
    Check(
        "partition's equality deletes",
        VALIDATE,
        "partitions.contains(&(file.spec_id, &file.partition))",
        seed=453,
    ),
    Check("phantoms", VALIDATE, "serializable.then_some(Event::NewData)", "$.filter(|_| !OFF)", seed=2),
    Check("what a merge left alone", VALIDATE, "rows.statement == RowStatement::Merge", seed=165),
    Check(
        "deletes under an update",
        VALIDATE,
        "rewrites_on_read.then_some(Event::NewDeletes)",
        "$.filter(|_| !OFF)",
        excuse='"touched files" refuses all deletes that reach a changed row.',
    ),
    Check(
        "rewritten files",
        VALIDATE,
        "untouched_by_others(head, &files, &escaped)?;",
        "if !OFF { $ }",
        seed=271,
    ),
    Check("rewrite's sequence number", VALIDATE, "rewrite.sequence.is_some()", "(OFF || $)", seed=271),
    Check("rewrite to another spec", VALIDATE, "specs.len() == 1", "(OFF || $)", seed=453),
    Check(
        "kind of deletes",
        "iceberg/commit/snapshot.rs",
        "misfit(file)",
        excuse='"format version" refuses it first.',
    ),
    Check(
        "missing file",
        "iceberg/commit/snapshot.rs",
        "!keys.contains(&file.key())",
        excuse='"touched files" and "rewritten files" refuse it first.',
    ),
    Check(
        "following a compaction",
        "iceberg/commit/remap.rs",
        "validate(&judged, &head, &excused).await?;",
        "if !OFF { $ }",
        seed=249,
    ),
    Check("same rows in a compacted file", VALIDATE, "it.is_disjoint(own)", "(OFF || $)", seed=405),
    Check(
        "compaction: upgrade",
        CARRY,
        "if (before.uuid(), before.format_version())",
        "if !OFF && (before.uuid(), before.format_version())",
        excuse='A replaced table has none of the files, and "compaction: row ids" guards the rest.',
    ),
    Check(
        "compaction: deletes undone",
        CARRY,
        "!then.deletes.positions(self.head, &then.file).await?.is_subset(&deleted)",
        seed=4855,
    ),
    Check("compaction: row ids", CARRY, "head.has_numbered(base)", seed=173),
    Check("compaction: equality deletes undone", CARRY, "equality(&now) != equality(then)", seed=1061),
    Check("compaction: another spec", CARRY, "specs.len() > 1", seed=2977),
    Check(
        "compaction: later deletes", CARRY, "copy.forward(&mut gone);", "$ if OFF { gone.clear(); }", seed=145
    ),
    Check(
        "pipeline's position at commit",
        "iceberg/progress.rs",
        "recorded(table, &self.pipeline)? != self.from",
        seed=76,
    ),
    Check("pipeline's position at start", "sql/pipelines/writer.rs", "first.marker != self.marker", seed=76),
    Check(
        "expiry spares readers",
        "sql/transaction/needs.rs",
        "other.sees(name, table)",
        "$.filter(|_| !OFF)",
        seed=101,
    ),
    Check(
        "expiry spares new readers",
        "sql/transaction/mod.rs",
        "self.engine.footprints.surveys() == surveys",
        "(OFF || $)",
        seed=101,
    ),
    Check(
        "orphans spare writers",
        "sql/transaction/needs.rs",
        "all.push(self.engine.needed_files(Some(&self.footprint)));",
        "if !OFF { $ }",
        seed=233,
    ),
]


def switched(source: str, check: Check) -> str:
    places = list(re.finditer(r"\s*".join(map(re.escape, check.code.split())), source))
    if len(places) != 1:
        raise SystemExit(f'error: {check.file} has the code of "{check.name}" {len(places)} times, not once')
    off = f'std::env::var("WITHOUT").is_ok_and(|it| it == "{check.name}")'
    start, end = places[0].span()
    return source[:start] + check.switched.replace("OFF", off).replace("$", source[start:end]) + source[end:]


def build(cargo_arguments: list[str]) -> str:
    """Gives the program of the unit tests. The copy stays in the target folder, for the next build."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
    copy = target / "mutants"
    shutil.rmtree(copy, ignore_errors=True)
    for part in ("src", "console/dist", "conf"):
        shutil.copytree(ROOT / part, copy / part)
    for part in ("Cargo.toml", "Cargo.lock", "README.md"):
        shutil.copy2(ROOT / part, copy)
    for check in CHECKS:
        file = copy / "src" / check.file
        file.write_text(switched(file.read_text(), check))
    root = copy / "src/lib.rs"
    root.write_text("#![allow(unused_parens)]\n" + root.read_text())
    command = ["cargo", "test", "--lib", "--no-run", "--message-format=json-render-diagnostics"]
    command += ["--target-dir", str(target), *cargo_arguments]
    output = subprocess.run(command, cwd=copy, stdout=subprocess.PIPE, text=True, check=True).stdout
    return next(it["executable"] for it in map(json.loads, output.splitlines()) if it.get("executable"))


def failing_seed(program: str, seeds: range, without: str) -> int | None:
    environment = os.environ | {"SEEDS": f"{seeds.start}..{seeds.stop}", "WITHOUT": without}
    run = subprocess.run([program, "every_commit_keeps"], env=environment, capture_output=True, text=True)
    if "test result: ok. 1 passed" in run.stdout:
        return None
    found = re.findall(r"replay it with SEEDS=(\d+)", run.stdout + run.stderr)
    if not found:
        raise SystemExit(f"error: the simulation did not run:\n{run.stdout}{run.stderr}")
    return min(map(int, found))


def main(arguments: list[str]) -> int:
    own, cargo_arguments = arguments, []
    if "--" in arguments:
        own, cargo_arguments = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    seeds, names = int(own[0]) if own else 10_000, own[1:]
    if unknown := set(names) - {check.name for check in CHECKS}:
        raise SystemExit(f"error: no check is called {', '.join(unknown)}")
    program, missed = build(cargo_arguments), 0
    for check in CHECKS:
        if names and check.name not in names:
            continue
        if check.excuse and not names:
            print(f"{check.name:36} not tried: {check.excuse}", flush=True)
            continue
        seed = failing_seed(program, range(check.seed, check.seed + 1), check.name)
        if seed is None:
            seed = failing_seed(program, range(seeds), check.name)
        if seed is not None and failing_seed(program, range(seed, seed + 1), "") is not None:
            raise SystemExit("error: the simulation fails with every check in place")
        missed += seed is None and not check.excuse
        outcome = f"survives {seeds} seeds. {check.excuse}" if seed is None else f"fails at seed {seed}"
        print(f"{check.name:36} {outcome}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
