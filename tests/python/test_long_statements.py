"""Long chains are regrouped before planning, and long lists are applied at once. Neither changes a result."""

import duckdb
import pytest
from server_probes import column, refusal, rows, scalar

LENGTHS = [16, 17, 18, 100]
NUMBERS = "(SELECT nullif(id, 7) AS id FROM range(120) r (id)) numbers"


@pytest.fixture
def db(module_server):
    with module_server.connect() as connection:
        yield connection


def chain(length, term, link):
    return f" {link} ".join(term.format(at) for at in range(length))


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(
    ("term", "link", "end"),
    [
        ("id = {0}", "OR", ""),
        ("id <> {0}", "AND", ""),
        ("id <> {0}", "AND", "OR id = 3"),
        ("id > {0} AND id % 9 = {0} % 4", "OR", "OR NULL"),
        ("NOT (id = {0} OR id = 119 - {0})", "AND", "AND NULL"),
    ],
)
def test_a_chain_of_conditions_has_duckdbs_value(db, length, term, link, end):
    sql = f"SELECT id, {chain(length, term, link)} {end} AS holds FROM {NUMBERS} ORDER BY id"
    assert rows(db, sql) == duckdb.sql(sql).fetchall()


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("", ""),
        ("SELECT 0 AS n0 UNION SELECT 0 UNION ALL", ""),
        ("SELECT NULL AS n0 UNION ALL", "UNION ALL SELECT 3000000000"),
        ("", "UNION SELECT 1"),
        ("", "EXCEPT SELECT 1"),
        ("", "INTERSECT SELECT 1"),
    ],
)
def test_a_chain_of_unions_has_duckdbs_rows_and_its_first_name(db, length, start, end):
    sql = f"{start} {chain(length, 'SELECT {0} % 5 AS n{0}', 'UNION ALL')} {end} ORDER BY n0"
    assert rows(db, sql) == duckdb.sql(sql).fetchall()


def test_a_recursive_query_can_start_with_a_chain_of_unions(db):
    start = chain(40, "SELECT {0} AS n", "UNION ALL")
    step = "SELECT n + 40 FROM r WHERE n < 80"
    sql = f"WITH RECURSIVE r AS ({start} UNION ALL {step}) SELECT n FROM r ORDER BY n"
    assert column(db, sql) == list(range(120))


def test_many_columns_are_added_as_one_schema_or_not_at_all(db):
    db.execute("CREATE TABLE t AS SELECT 1 AS id")
    added = chain(50, "c{0} INT", ",")
    refusal(db, f"ALTER TABLE t ADD COLUMNS ({added}, c49 INT)", "42701")
    db.execute(f"ALTER TABLE t ADD COLUMNS ({added}, s STRUCT<a: INT> AFTER c0, s.b INT)")
    db.execute("INSERT INTO t (id, c49, s) VALUES (2, 49, named_struct('a', 3, 'b', 4))")
    names = [name for name, *_ in rows(db, "DESCRIBE t")]
    assert names == ["id", "c0", "s", *(f"c{at}" for at in range(1, 50))]
    assert rows(db, "SELECT id, c48, c49, s.b FROM t ORDER BY id") == [
        (1, None, None, None),
        (2, None, 49, 4),
    ]
    assert scalar(db, "SELECT max(latest_schema_id) FROM t.metadata_log_entries") == 1
