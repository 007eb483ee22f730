//! Where a compaction put each row, so that a delete that was meant for the old file finds it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use roaring::{RoaringBitmap, RoaringTreemap};
use uuid::Uuid;

use super::manifest::ContentFile;

/// Positions, by the path of their data file.
pub type Positions = HashMap<String, RoaringTreemap>;

/// Where a file's rows came from, in order. Each run is a source's number, a position in it, and a
/// count.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Origins(pub Vec<[u32; 3]>);

impl Origins {
    pub fn push(&mut self, source: u32, position: u32) {
        match self.0.last_mut() {
            Some([own, first, count]) if *own == source && *first + *count == position => {
                *count += 1
            }
            _ => self.0.push([source, position, 1]),
        }
    }

    pub fn rows(&self) -> i64 {
        self.0.iter().map(|run| i64::from(run[2])).sum()
    }

    /// Shares them out among files that were written one after another.
    pub fn split(self, files: Vec<ContentFile>) -> Vec<(ContentFile, Self)> {
        let (mut runs, mut rest) = (self.0.into_iter(), None);
        let share = |file: ContentFile| {
            let (mut own, mut wanted) = (Vec::new(), file.record_count);
            while wanted > 0
                && let Some([source, first, count]) = rest.take().or_else(|| runs.next())
            {
                let taken = wanted.min(count.into()) as u32;
                own.push([source, first, taken]);
                rest = (taken < count).then_some([source, first + taken, count - taken]);
                wanted -= i64::from(taken);
            }
            (file, Self(own))
        };
        files.into_iter().map(share).collect()
    }
}

/// Data files, and those that took their live rows.
#[derive(Debug, Clone)]
pub struct Copied {
    pub sources: Vec<String>,
    pub written: Arc<[(ContentFile, Origins)]>,
}

impl Copied {
    /// Takes the sources out of `positions`, and puts in where those rows are now. A row that was
    /// not copied had been deleted already.
    pub fn forward(&self, positions: &mut Positions) {
        let narrow = |wide: RoaringTreemap| {
            wide.bitmaps().find(|(high, _)| *high == 0).map(|(_, low)| low.clone())
        };
        let old: Vec<Option<RoaringBitmap>> =
            self.sources.iter().map(|path| positions.remove(path).and_then(narrow)).collect();
        if old.iter().all(Option::is_none) {
            return;
        }
        for (file, origins) in self.written.iter() {
            let (mut new, mut start) = (RoaringTreemap::new(), 0);
            for &[source, first, count] in &origins.0 {
                if let Some(Some(old)) = old.get(source as usize) {
                    new.extend(
                        old.range(first..first + count).map(|at| start + u64::from(at - first)),
                    );
                }
                start += u64::from(count);
            }
            if !new.is_empty() {
                positions.insert(file.path.clone(), new);
            }
        }
    }
}

/// All that one snapshot did to rows' places.
#[derive(Debug)]
pub struct Moves {
    pub table: Uuid,
    pub snapshot_id: i64,
    pub copies: Vec<Copied>,
    /// Every data file that it copied, or whose deletes it wrote anew.
    pub touched: HashSet<String>,
}

impl Moves {
    pub fn memory_size(&self) -> usize {
        let written = self.copies.iter().flat_map(|copy| copy.written.iter());
        let runs: usize = written.map(|(_, origins)| size_of_val(&origins.0[..]) + 1024).sum();
        runs + self.touched.iter().map(|path| 2 * path.len()).sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_position_follows_its_row_into_the_file_that_has_it() {
        let mut origins = Origins::default();
        for (source, position) in [(1, 0), (1, 1), (1, 2), (0, 7), (1, 4)] {
            origins.push(source, position);
        }
        let file = |path: &str, record_count| ContentFile {
            path: path.into(),
            record_count,
            ..ContentFile::default()
        };
        let written = origins.split(vec![file("x", 2), file("y", 3)]).into();
        let mut positions =
            Positions::from([("b".into(), [1, 2, 3, 4].into()), ("c".into(), [9].into())]);
        Copied { sources: vec!["a".into(), "b".into()], written }.forward(&mut positions);
        let expected =
            [("x".into(), [1].into()), ("y".into(), [0, 2].into()), ("c".into(), [9].into())];
        assert_eq!(positions, Positions::from(expected));
    }
}
