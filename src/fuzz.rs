//! Seeded fuzzing for unit tests: valid samples are mutated, and given to a check.
//!
//! A check gives the parser's verdict, and asserts whatever else must hold. It fails by panicking,
//! by an error that blames Tarn, or by being slow. Nothing here sees coverage or memory, and an
//! overflowed stack or a failed allocation ends the process.
//!
//! `TEST_TARN_SEED` sets the seed and `FUZZ` the number of cases. `FUZZ_CASE` runs one case alone.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{LazyLock, Once};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use regex::Regex;

use crate::error::{ErrorKind, Result, contain};

const MAX_CASE_TIME: Duration = Duration::from_secs(20);
const SLOW: &str = "it takes too long";
const EXTREME_WORDS: &str = r#"0 -1 256 65536 2147483648 -2147483649 9223372036854775807
    -9223372036854775808 18446744073709551616 1e400 1e-400 0.5 NaN null '' "" ' " \ é 𝄞 ( [ { ,"#;

/// A word, a string in single quotes or a sign, with the white space after it.
static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)(?:'[^']*'|[[:word:]]+|.)[[:space:]]*").unwrap());

thread_local! {
    /// While a check runs, the place and the message of its last panic.
    static PANIC: RefCell<Option<(String, String)>> = const { RefCell::new(None) };
}

enum Outcome {
    Accepted,
    Refused(String),
    /// With what tells it from other failures, and the details.
    Failed(String, String),
}

/// What inputs are strings of.
trait Unit: Clone {
    /// Something that is likely to be at a limit.
    fn extreme(random: &mut StdRng, length: usize) -> Vec<Self>;
    /// Something to stand in its place, and often be valid there.
    fn other(&self, random: &mut StdRng, donor: &[Self]) -> Self;
    fn show(input: &[Self]) -> String;
}

impl Unit for u8 {
    fn extreme(random: &mut StdRng, length: usize) -> Vec<Self> {
        let (edge, nudge): (u64, i64) =
            (1u64 << random.random_range(0..64u32), random.random_range(-1..=1i64));
        let number = pick(random, &[0, edge, edge.wrapping_neg(), length as u64]);
        let (number, width) = (number.wrapping_add_signed(nudge), pick(random, &[1usize, 2, 4, 8]));
        let mut bytes = Vec::new();
        match random.random_range(0..3u8) {
            0 => bytes.extend_from_slice(&number.to_le_bytes()[..width]),
            1 => bytes.extend_from_slice(&number.to_be_bytes()[8 - width..]),
            _ => prost::encoding::encode_varint(number, &mut bytes),
        }
        bytes
    }

    fn other(&self, random: &mut StdRng, _: &[Self]) -> Self {
        let flipped = *self ^ (1u8 << random.random_range(0..8u32));
        let any: u8 = random.random();
        pick(random, &[flipped, flipped, any, self.wrapping_add(1), self.wrapping_sub(1)])
    }

    fn show(input: &[Self]) -> String {
        format!("b\"{}\"", input.escape_ascii())
    }
}

impl Unit for &str {
    fn extreme(random: &mut StdRng, _: usize) -> Vec<Self> {
        vec![pick(random, &Vec::from_iter(EXTREME_WORDS.split_whitespace()))]
    }

    fn other(&self, random: &mut StdRng, donor: &[Self]) -> Self {
        let is_word = |token: &str| token.starts_with(char::is_alphanumeric);
        let mut alike = donor.to_vec();
        alike.retain(|token| is_word(token) == is_word(self));
        if alike.is_empty() { self } else { pick(random, &alike) }
    }

    fn show(input: &[Self]) -> String {
        format!("{:?}", input.concat())
    }
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

/// Some part of `length` units, most often a short one.
fn part(random: &mut StdRng, length: usize) -> std::ops::Range<usize> {
    let (start, most): (usize, usize) =
        (random.random_range(0..=length), pick(random, &[1, 1, 4, 32]));
    let width: usize = random.random_range(1..=most);
    start..length.min(start + width)
}

fn mutate<T: Unit>(random: &mut StdRng, input: &mut Vec<T>, donor: &[T]) {
    let mut at = part(random, input.len());
    let new: Vec<T> = match random.random_range(0..12u8) {
        0..=2 => input[at.clone()].iter().map(|unit| unit.other(random, donor)).collect(),
        3 => Vec::new(),
        4 => return input.truncate(at.start),
        5 => {
            let times = pick(random, &[2usize, 2, 3, 200]);
            input[at.clone()].iter().cycle().take(at.len() * times).cloned().collect()
        }
        6 if !at.is_empty() => {
            let other = random.random_range(0..input.len());
            return input.swap(at.start, other);
        }
        6 | 7 => donor[part(random, donor.len())].to_vec(),
        8 => {
            at.end = input.len();
            donor[part(random, donor.len()).start..].to_vec()
        }
        _ => {
            let new = T::extreme(random, input.len() - at.start);
            // Writing over what is there keeps the lengths around it true.
            let replaced = pick(random, &[new.len(), new.len(), 1, 0]);
            at.end = input.len().min(at.start + replaced);
            new
        }
    };
    input.splice(at, new);
}

fn attempt(check: impl FnOnce() -> Result<()>) -> Outcome {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // It sets a hook too, and two that are set at once could lose one.
        contain("", || Ok(())).unwrap();
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANIC.with_borrow_mut(|last| match last {
                Some((place, message)) => {
                    *place = info.location().map(ToString::to_string).unwrap_or_default();
                    *message = info.payload_as_str().unwrap_or_default().to_owned();
                }
                None => report(info),
            })
        }));
    });
    PANIC.set(Some(Default::default()));
    let (start, verdict) = (Instant::now(), panic::catch_unwind(AssertUnwindSafe(check)));
    let (place, message) = PANIC.take().unwrap_or_default();
    match verdict {
        Err(_) => Outcome::Failed(format!("it panics at {place}"), message),
        _ if start.elapsed() > MAX_CASE_TIME => Outcome::Failed(SLOW.into(), String::new()),
        Ok(Ok(())) => Outcome::Accepted,
        Ok(Err(error)) if matches!(error.kind(), ErrorKind::Internal | ErrorKind::Io) => {
            let message = error.to_string();
            let gist: String = message.chars().filter(|c| !c.is_ascii_digit()).take(50).collect();
            Outcome::Failed(format!("its error is {:?}: {gist}", error.kind()), message)
        }
        Ok(Err(error)) => Outcome::Refused(error.to_string()),
    }
}

/// Takes out ever smaller parts of `input`, while it `still_fails`.
fn shrink<T: Clone>(mut input: Vec<T>, still_fails: impl Fn(&[T]) -> bool) -> Vec<T> {
    let mut width = input.len() / 2;
    while width > 0 {
        let mut at = 0;
        while at + width <= input.len() {
            let shorter = [&input[..at], &input[at + width..]].concat();
            if still_fails(&shorter) { input = shorter } else { at += width }
        }
        width /= 2;
    }
    input
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, which is no number")))
}

fn run<C, T: Unit>(
    usual_cases: u64,
    samples: &[(&C, Vec<T>)],
    check: impl Fn(&C, &[T]) -> Result<()>,
) {
    let outcome = |sample: usize, input: &[T]| attempt(|| check(samples[sample].0, input));
    let mut report = Vec::new();
    for (at, (_, input)) in samples.iter().enumerate() {
        let fault = match outcome(at, input) {
            Outcome::Accepted => continue,
            Outcome::Refused(error) => format!("it is refused: {error}"),
            Outcome::Failed(fault, details) => format!("{fault}: {details}"),
        };
        report.push(format!("sample {at}, unchanged: {fault}\n  {}", T::show(input)));
    }

    let seed = setting("TEST_TARN_SEED").unwrap_or(1);
    let all = 0..setting("FUZZ").unwrap_or(usual_cases);
    let cases = setting("FUZZ_CASE").map_or(all, |case| case..case + 1);
    let (mut accepted, mut refused) = (0u64, 0u64);
    let mut failures = BTreeMap::<String, Vec<(u64, usize, Vec<T>)>>::new();
    for case in cases.clone() {
        // No case depends on those before it.
        let mut random = StdRng::seed_from_u64(seed.rotate_left(32) ^ case);
        let sample = random.random_range(0..samples.len());
        let mut input = samples[sample].1.clone();
        for _ in 0..pick(&mut random, &[1u8, 1, 1, 2, 2, 4]) {
            let donor = &samples[random.random_range(0..samples.len())].1;
            mutate(&mut random, &mut input, donor);
        }
        match outcome(sample, &input) {
            Outcome::Accepted => accepted += 1,
            Outcome::Refused(_) => refused += 1,
            Outcome::Failed(fault, _) => {
                failures.entry(fault).or_default().push((case, sample, input))
            }
        }
    }

    println!("seed {seed}: {accepted} mutants accepted, {refused} refused");
    for (fault, found) in failures {
        let count = found.len();
        let (case, sample, input) = found.into_iter().min_by_key(|it| it.2.len()).unwrap();
        let details = |input: &[T]| match outcome(sample, input) {
            Outcome::Failed(own, details) if own == fault => Some(details),
            _ => None,
        };
        let input = if fault == SLOW { input } else { shrink(input, |it| details(it).is_some()) };
        report.push(format!(
            "FUZZ_CASE={case}, from sample {sample}, and {} more: {fault}: {}\n  {}",
            count - 1,
            details(&input).unwrap_or_default(),
            T::show(&input)
        ));
    }
    if cases.end - cases.start >= usual_cases && accepted.min(refused) == 0 {
        report.push("no mutant is accepted, or none is refused, which shows little".into());
    }
    assert!(report.is_empty(), "with TEST_TARN_SEED={seed}:\n{}", report.join("\n"));
}

/// Mutates the bytes of each sample. Its other part, such as a schema, goes to `check` unchanged.
pub fn bytes<C>(cases: u64, samples: &[(C, Vec<u8>)], check: impl Fn(&C, &[u8]) -> Result<()>) {
    let samples = Vec::from_iter(samples.iter().map(|(own, input)| (own, input.clone())));
    run(cases, &samples, check);
}

/// Like [`bytes()`], but mutates whole words, strings and signs.
pub fn tokens<C>(cases: u64, samples: &[(C, &str)], check: impl Fn(&C, &str) -> Result<()>) {
    let mut cut: Vec<(&C, Vec<&str>)> = Vec::new();
    for (own, text) in samples {
        cut.push((own, TOKEN.find_iter(text).map(|token| token.as_str()).collect()));
    }
    run(cases, &cut, |own, tokens| check(own, &tokens.concat()));
}

/// `input` as a stream of pieces of `size` bytes.
pub fn pieces(input: &[u8], size: usize) -> BoxStream<'static, Result<Bytes>> {
    let pieces = Vec::from_iter(input.chunks(size).map(Bytes::copy_from_slice));
    stream::iter(pieces).map(Ok).boxed()
}

/// What `read` makes of `input`, which must not depend on how that is cut into pieces.
#[track_caller]
pub fn however_cut<T: PartialEq + std::fmt::Debug>(
    input: &[u8],
    read: impl Fn(BoxStream<'static, Result<Bytes>>) -> Result<T>,
) -> Result<T> {
    let (whole, cut) = (read(pieces(input, usize::MAX)), read(pieces(input, input.len() % 7 + 1)));
    assert_eq!(whole.as_ref().map_err(|it| it.kind()), cut.as_ref().map_err(|it| it.kind()));
    whole
}

#[test]
fn a_panic_is_caught_with_its_place_and_its_input_is_shrunk() {
    let Outcome::Failed(fault, details) = attempt(|| panic!("on purpose")) else {
        panic!("the panic went unnoticed")
    };
    assert!(fault.contains("fuzz.rs") && details == "on purpose", "{fault}: {details}");
    assert_eq!(shrink(vec![1, 2, 3, 4, 5], |input| input.contains(&4)), [4]);
}
