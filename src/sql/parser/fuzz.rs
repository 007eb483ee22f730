//! Mutants of the statements in `sql-tests`, and statements that are made to be slow.

use std::collections::BTreeSet;

use super::{parse, parse_query, split};
use crate::error::{ErrorKind, Result};
use crate::fuzz;
use crate::sql::STACK_BYTES;
use crate::sql::syntax::{Statement, ViewChange};

/// What those files have little of.
const MORE: &[&str] = &[
    "COPY t (a, b) FROM STDIN WITH (FORMAT csv, HEADER, DELIMITER ';', NULL 'N', QUOTE '~')",
    "COPY (SELECT 1) TO 'out.csv.gz' WITH CSV HEADER FORCE QUOTE * NULL AS 'x'; COPY t TO STDOUT",
    "CREATE USER ada PASSWORD 'secret'; ALTER TABLE s.t OWNER TO ada; DROP USER IF EXISTS ada",
    "GRANT SELECT, INSERT ON TABLE s.t TO ada; REVOKE ALL ON SCHEMA s FROM ada",
    "CREATE TABLE k (id INT, p INT METADATA FROM 'partition' VIRTUAL, PRIMARY KEY (id) NOT ENFORCED)
     WITH ('connector' = 'kafka', 'format' = 'json')",
    "CREATE PIPELINE p AS INSERT INTO t SELECT * FROM s /*+ OPTIONS('streaming' = 'true') */",
    "CREATE PIPELINE IF NOT EXISTS m AS MIRROR DATABASE WITH ('connector' = 'mysql-cdc') INTO s",
    "ALTER PIPELINE p RESUME FROM SNAPSHOT; DROP PIPELINE p; SUBSCRIBE s.t FROM VERSION 7",
    "CREATE TABLE t (a MAP<INT, ARRAY<ROW(b INT[])>>) TBLPROPERTIES ('sort-order' = 'bucket[4](a) DESC')",
    "SELECT 1L, 2.5BD, 7 DIV ?, a OPERATOR(pg_catalog.~) E'é\\n' COLLATE \"C\" FROM t VERSION AS OF -1",
];

/// Those that must succeed, and have no variables.
fn statements() -> BTreeSet<String> {
    let pattern = concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests/**/*.slt*");
    let mut all = BTreeSet::new();
    for file in glob::glob(pattern).unwrap() {
        for record in std::fs::read_to_string(file.unwrap()).unwrap().split("\n\n") {
            let is_head = |line: &str| line.starts_with("statement ") || line.starts_with("query ");
            let mut lines = record.lines().skip_while(|line| !is_head(line));
            if lines.next().is_some_and(|head| !head.contains(" error")) {
                all.insert(Vec::from_iter(lines.take_while(|line| *line != "----")).join("\n"));
            }
        }
    }
    let is_variable = |rest: &str| !rest.starts_with(|c: char| c.is_ascii_digit());
    all.retain(|sql| !sql.split('$').skip(1).any(is_variable));
    all
}

fn with_a_servers_stack(test: fn()) {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(test).unwrap();
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

fn check(sql: &str) -> Result<()> {
    let (pieces, rest) = split(sql);
    let statements = parse(sql)?;
    assert_eq!(statements.len(), pieces.len() + usize::from(!rest.is_empty()), "split disagrees");
    let moved = parse(&format!("/* é */\r\n{sql}\n;")).unwrap();
    assert_eq!(statements.len(), moved.len());
    for (own, moved) in statements.iter().zip(&moved) {
        assert_eq!((&own.text, &own.outline), (&moved.text, &moved.outline));
        // It is stored as text, and parsed again at each use.
        if let Statement::View { change: ViewChange::Define(view, _), .. } = &own.statement {
            parse_query(&view.sql).unwrap();
        }
    }
    Ok(())
}

#[test]
fn statements_parse_alike_wherever_they_stand_or_are_refused() {
    with_a_servers_stack(|| {
        let found = statements();
        assert!(found.len() > 1000, "only {} statements were found", found.len());
        // Checking each unchanged takes time, so a short run has only some of them.
        let step = if std::env::var_os("FUZZ").is_some() { 1 } else { 5 };
        let all = found.iter().map(String::as_str).step_by(step).chain(MORE.repeat(3));
        fuzz::tokens(1500, &Vec::from_iter(all.map(|sql| ((), sql))), |(), sql| check(sql));
    });
}

#[test]
fn what_would_take_ages_to_parse_is_refused() {
    with_a_servers_stack(|| {
        for sql in [
            format!("SELECT {}1 1", "POSITION(".repeat(40)),
            format!("SELECT * FROM {}t t t", "((SELECT * FROM ".repeat(40)),
            format!("SELECT * FROM {}t t t", "(UPDATE t JOIN ".repeat(40)),
            format!("SELECT 1 IN ({}1){}", "1,".repeat(1000), " IS DISTINCT FROM 1".repeat(1000)),
        ] {
            assert_eq!(parse(&sql).unwrap_err().kind(), ErrorKind::TooComplex, "{sql:.50}");
        }
    });
}

#[test]
fn the_brackets_of_a_type_must_match() {
    for kind in ["MAP<ARRAY<INT>>, INT", "ARRAY(ARRAY<INT>>"] {
        let error = parse(&format!("CREATE TABLE t (a {kind})")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Syntax, "{kind}");
    }
}
