//! The rule of `src/lib.rs`: a module uses only those in rows below its own.

use std::path::Path;

const ROWS: &[&str] = &[
    "cli", "server", "worker", "sql", "optimize", "stream", "files", "exec", "cluster", "hudi",
    "iceberg", "catalog", "auth", "state", "storage", "config", "fuzz", "error",
];

/// Each source file's module, path and text.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = glob::glob(&format!("{}/**/*.rs", root.display())).unwrap().map(Result::unwrap);
    let source = |file: std::path::PathBuf| {
        let path = file.strip_prefix(&root).unwrap().display().to_string();
        (
            path.split(['/', '.']).next().unwrap().to_owned(),
            path,
            std::fs::read_to_string(file).unwrap(),
        )
    };
    files.map(source).filter(|(module, ..)| module != "lib" && module != "main").collect()
}

fn row(module: &str, path: &str) -> usize {
    ROWS.iter()
        .position(|row| *row == module)
        .unwrap_or_else(|| panic!("{path}: \"{module}\" is in no row"))
}

#[test]
fn a_module_uses_only_lower_rows() {
    for (module, path, text) in sources() {
        for after in text.split("crate::").skip(1) {
            let used = after.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
            assert!(
                used == module || row(used, &path) > row(&module, &path),
                "{path} uses crate::{used}"
            );
        }
    }
}

#[test]
fn only_exec_touches_datafusion() {
    for (module, path, text) in sources() {
        assert!(module == "exec" || !text.contains("datafusion::"), "{path} uses DataFusion");
    }
}
