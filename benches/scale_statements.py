"""The dimensions of a statement's text. Each function measures its operations at the size `n`."""

from collections.abc import Callable

from scale_meter import Meter

ROWS = 1000


def listed(n: int, item: Callable[[int], object] | str, between: str = ", ") -> str:
    """`item` is a function of each number below `n`, or a format with that number as {0}."""
    return between.join(str(item(at)) if callable(item) else item.format(at) for at in range(n))


def create_rows(meter: Meter) -> None:
    select = f"SELECT id, id % 10 AS part, 'k' || id AS key, id * 1.5 AS amount FROM range({ROWS})"
    meter.prepare(f"CREATE TABLE t PARTITIONED BY (part) AS {select}")


def in_list(meter: Meter, n: int) -> None:
    create_rows(meter)
    even, keys, half = listed(n, lambda at: 2 * at), listed(n, lambda at: f"'k{2 * at}'"), ROWS // 2
    meter.query("Integers", f"SELECT * FROM t WHERE id IN ({even})", half)
    meter.query("Strings", f"SELECT * FROM t WHERE key IN ({keys})", half)
    meter.query("Fractions", f"SELECT * FROM t WHERE amount IN ({listed(n, lambda at: at * 3.0)})", half)
    meter.query("`NOT IN`", f"SELECT * FROM t WHERE id NOT IN ({even})", half)
    meter.query("On the partition", f"SELECT * FROM t WHERE part IN ({even})", half)
    meter.query("On an expression", f"SELECT * FROM t WHERE id + 1 IN ({even})", half)
    meter.query("As a value", f"SELECT id IN ({even}) FROM t", ROWS)
    meter.query("Two, by `AND`", f"SELECT * FROM t WHERE id IN ({even}) AND id IN ({listed(n, '{0}')})", half)
    meter.query("Two, by `OR`", f"SELECT * FROM t WHERE id IN ({even}) OR id IN ({listed(n, '{0}')})", ROWS)
    meter.query(
        "`IN` and `NOT IN`",
        f"SELECT * FROM t WHERE id IN ({even}) AND id NOT IN ({listed(n, '-{0}')})",
        half - 1,
    )
    meter.query("Under a join", f"SELECT * FROM t JOIN t u USING (id) WHERE t.id IN ({even})", half)
    meter.query("`= ANY`", f"SELECT * FROM t WHERE id = ANY (ARRAY[{even}])", half)
    pairs = listed(n // 10, lambda at: f"({2 * at}, 'k{2 * at}')")
    meter.query("A tenth as many pairs", f"SELECT * FROM t WHERE (id, key) IN ({pairs})", half)
    marks = f"SELECT * FROM t WHERE id IN ({listed(n, '%s')})"
    meter.repeat("Parameters", lambda: meter.db.execute(marks, [*range(n)]))
    meter.query("On `pg_class`", f"SELECT * FROM pg_class WHERE relname IN ({keys}, 't')", 1)
    meter.change("`UPDATE`", f"UPDATE t SET amount = 0 WHERE id IN ({even})", half)
    meter.change("`DELETE`", f"DELETE FROM t WHERE key IN ({keys})", half)


def values(meter: Meter, n: int) -> None:
    meter.prepare("CREATE TABLE t (id BIGINT PRIMARY KEY NOT ENFORCED, key STRING, day DATE, amount DOUBLE)")
    rows = listed(n, "({0}, 'k{0}', DATE '2026-03-01', {0}.5)")
    meter.query("`SELECT`", f"SELECT * FROM (VALUES {rows}) v", n)
    meter.change("`INSERT`", f"INSERT INTO t VALUES {rows}", n)
    meter.change(
        "Upsert", f"INSERT INTO t VALUES {rows} ON CONFLICT (id) DO UPDATE SET key = excluded.key", n
    )
    source = f"(VALUES {rows}) s (id, key, day, amount)"
    meter.change("`MERGE`", f"MERGE INTO t USING {source} ON t.id = s.id WHEN MATCHED THEN UPDATE SET *", n)
    marks = f"INSERT INTO t (id, key) VALUES {listed(n, '(%s, %s)')}"
    meter.measure("Parameters", lambda: meter.db.execute(marks, [1, "k"] * n))
    batch = "INSERT INTO t (id, key) VALUES (%s, %s)"
    with meter.server.connect() as db:
        meter.measure("A batch", lambda: db.cursor().executemany(batch, [(1, "k")] * n))


def branches_of_a_query(meter: Meter, n: int) -> None:
    create_rows(meter)
    lookups = "SELECT id FROM t WHERE id = {0}"
    meter.query("`UNION ALL` of constants", listed(n, "SELECT {0} AS id", " UNION ALL "), n)
    meter.query("`UNION ALL` of scans", listed(n, lookups, " UNION ALL "), n)
    meter.query("`UNION` of scans", listed(n, lookups, " UNION "), n)
    named = listed(n, f"w{{0}} AS ({lookups})")
    meter.query("`WITH` queries", f"WITH {named} {listed(n, 'SELECT * FROM w{0}', ' UNION ALL ')}", n)
    meter.query("Scalar subqueries", f"SELECT {listed(n, f'({lookups}) AS c{{0}}')}", 1)
    meter.query("Windows", f"SELECT {listed(n, 'lag(id, {0}) OVER (ORDER BY id) AS c{0}')} FROM t", ROWS)


def terms(meter: Meter, n: int) -> None:
    create_rows(meter)
    found, arms = min(n, ROWS), listed(n, "WHEN id = {0} THEN 'v{0}'", " ")
    meter.query("`CASE` arms", f"SELECT CASE {arms} END FROM t", ROWS)
    meter.query(
        "Simple `CASE` arms", f"SELECT CASE id {listed(n, 'WHEN {0} THEN -{0}', ' ')} END FROM t", ROWS
    )
    meter.query("`OR` of equalities", f"SELECT * FROM t WHERE {listed(n, 'id = {0}', ' OR ')}", found)
    pairs = listed(n, "(id = {0} AND key = 'k{0}')", " OR ")
    meter.query("`OR` of pairs", f"SELECT * FROM t WHERE {pairs}", found)
    meter.query(
        "`AND` of inequalities", f"SELECT * FROM t WHERE {listed(n, 'id <> {0}', ' AND ')}", ROWS - found
    )
    meter.query("Aggregates", f"SELECT {listed(n, 'count(*) FILTER (WHERE id = {0}) AS c{0}')} FROM t", 1)
    meter.change("`UPDATE` by `CASE`", f"UPDATE t SET key = CASE {arms} ELSE key END", ROWS)


def merge_clauses(meter: Meter, n: int) -> None:
    create_rows(meter)
    clauses = listed(n, "WHEN MATCHED AND s.id = {0} THEN UPDATE SET amount = {0}", " ")
    meter.change("`MERGE`", f"MERGE INTO t USING range({ROWS}) s ON t.id = s.id {clauses}", n)


def joins(meter: Meter, n: int) -> None:
    create_rows(meter)
    for kind in ("INNER", "LEFT"):
        joined = listed(n, f"{kind} JOIN t t{{0}} ON t{{0}}.id = t.id", " ")
        meter.query(f"`{kind} JOIN`", f"SELECT t.id, {listed(n, 't{0}.key AS c{0}')} FROM t {joined}", ROWS)


def statements(meter: Meter, n: int) -> None:
    create_rows(meter)
    meter.query("In one text", listed(n, "SELECT {0}", "; "), 1)
    for name, each, end in (
        ("`SELECT`", "SELECT * FROM t WHERE id = {0}", "INSERT INTO t (id) VALUES (-1); COMMIT"),
        ("`SAVEPOINT`", "SAVEPOINT s{0}", "COMMIT"),
        ("`UPDATE`", "UPDATE t SET amount = 0 WHERE id = {0}", "COMMIT"),
        ("`INSERT`", "INSERT INTO t (id) VALUES ({0})", "COMMIT"),
        ("`CREATE TABLE`", "CREATE TABLE t{0} (id INT)", "COMMIT"),
    ):
        texts = ["BEGIN", *(each.format(at) for at in range(n)), end]
        meter.measure(f"{name} in one transaction", lambda texts=texts: meter.prepare(*texts))
