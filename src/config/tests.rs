//! `conf/tarn.toml` loads, and tells the truth.

use std::path::Path;

use crate::config::Config;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conf/tarn.toml");

#[test]
fn the_sample_shows_the_defaults() {
    assert_eq!(Config::load(Path::new(SAMPLE)).unwrap(), Config::default());
}

#[test]
fn the_commented_examples_load() {
    let sample = std::fs::read_to_string(SAMPLE).unwrap();
    let lines: Vec<_> = sample
        .lines()
        .map(|line| line.strip_prefix("# ").filter(|line| line.contains(" = ")).unwrap_or(line))
        .collect();
    let config: Config = toml::from_str(&lines.join("\n")).unwrap();
    assert_eq!((config.memory_limit().unwrap(), config.threads()), (4 << 30, 8));
    assert_eq!(config.storage.path_map["hdfs://old-cluster/warehouse/"], "/data/warehouse/");
}
