//! The sorter beside `ext-sort` and `grenad`: `cargo bench --bench sorter [WORKLOAD]...`.
//!
//! Each contender runs in a process of its own, so that its peak memory can be read. It is given
//! the same typed records, sorts them by key with equal keys in their first order, and gives them
//! back as owned values. The time is from the first record in to the last one out.

use std::borrow::Cow;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash};
use std::process::Command;
use std::time::Instant;

use ext_sort::{ExternalSorterBuilder, LimitedBufferBuilder};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spillfold::{Job, Serde, TaskResult};
use spillfold_memory::system;

const MEMORY: usize = 128 << 20;
const THREADS: usize = 2;
const ROUNDS: usize = 3;
const CONTENDERS: [&str; 3] = ["spillfold", "ext-sort", "grenad"];

/// Records, and how each contender is best given them.
trait Workload: Serialize + DeserializeOwned + Hash + Send + Sized + 'static {
    type Key<'a>: Ord;
    const COUNT: u64;
    /// What `ext-sort` holds for each beside the item itself, as the allocator rounds it.
    const HEAP: usize;

    /// The record at `index`, made of `random`. Keys almost never repeat.
    fn new(index: u64, random: u64) -> Self;
    fn key(&self) -> Self::Key<'_>;
    /// `grenad` sorts bytes, so it gets an encoding that was written for the type.
    fn encode(&self, key: &mut Vec<u8>, value: &mut Vec<u8>);
    fn decode(key: &[u8], value: &[u8]) -> Self;
    fn spillfold(job: Job<'static>, each: impl FnMut(Self)) -> TaskResult;

    fn all() -> impl Iterator<Item = Self> {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..Self::COUNT).map(move |index| Self::new(index, rng.u64(..)))
    }
}

fn number(bytes: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(*bytes[at..].first_chunk().unwrap())
}

/// 16 bytes, and its own key.
#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
struct Edge(u64, u64);

impl Workload for Edge {
    type Key<'a> = (u64, u64);
    const COUNT: u64 = 40_000_000;
    const HEAP: usize = 0;

    fn new(index: u64, random: u64) -> Self {
        Self(random, index)
    }

    fn key(&self) -> (u64, u64) {
        (self.0, self.1)
    }

    fn encode(&self, key: &mut Vec<u8>, _: &mut Vec<u8>) {
        key.extend_from_slice([self.0.to_be_bytes(), self.1.to_be_bytes()].as_flattened());
    }

    fn decode(key: &[u8], _: &[u8]) -> Self {
        Self(number(key, 0), number(key, 8))
    }

    fn spillfold(job: Job<'static>, mut each: impl FnMut(Self)) -> TaskResult {
        let mut sorter = job.sorter()?;
        Self::all().try_for_each(|edge| sorter.push_item(&edge))?;
        Ok(sorter.finish()?.items().try_for_each(|edge| edge.map(&mut each))?)
    }
}

/// About 90 bytes, sorted by its user and its time.
#[derive(Hash, Serialize, Deserialize)]
struct Event {
    user: String,
    time: u64,
    visit: Visit,
}

#[derive(Hash, Serialize, Deserialize)]
struct Visit {
    url: String,
    bytes: u64,
}

/// `start`, and the last `count` digits of `number`. Formatting would take a large part of the time.
fn text(start: &str, number: u64, count: u32) -> String {
    let mut text = String::with_capacity(start.len() + count as usize);
    text.push_str(start);
    text.extend((0..count).map(|digit| char::from(b'a' + (number >> (4 * digit)) as u8 % 16)));
    text
}

impl Workload for Event {
    type Key<'a> = (&'a str, u64);
    const COUNT: u64 = 12_000_000;
    const HEAP: usize = 32 + 80;

    fn new(index: u64, random: u64) -> Self {
        let url = text("https://www.example.com/catalogue/products/item/", random >> 8, 12);
        Self { user: text("user-", random, 5), time: random >> 20, visit: Visit { url, bytes: index } }
    }

    fn key(&self) -> (&str, u64) {
        (&self.user, self.time)
    }

    fn encode(&self, key: &mut Vec<u8>, value: &mut Vec<u8>) {
        [self.user.as_bytes(), &[0], &self.time.to_be_bytes()].iter().for_each(|part| key.extend(*part));
        [&self.visit.bytes.to_be_bytes(), self.visit.url.as_bytes()]
            .iter()
            .for_each(|part| value.extend(*part));
    }

    fn decode(key: &[u8], value: &[u8]) -> Self {
        let text = |bytes| str::from_utf8(bytes).unwrap().to_owned();
        let visit = Visit { url: text(&value[8..]), bytes: number(value, 0) };
        Self { user: text(&key[..key.len() - 9]), time: number(key, key.len() - 8), visit }
    }

    fn spillfold(job: Job<'static>, mut each: impl FnMut(Self)) -> TaskResult {
        let mut sorter = job.sorter()?;
        Self::all().try_for_each(|event| sorter.push((&event.user, event.time), Serde(&event.visit)))?;
        for record in sorter.finish()? {
            let ((user, time), Serde(visit)) = record?;
            each(Self { user, time, visit });
        }
        Ok(())
    }
}

fn ext_sort<W: Workload>(each: &mut impl FnMut(W)) -> TaskResult {
    // Its parallel merge sort takes a second array of the items. Counting them is quicker than its `deepsize`.
    let items = MEMORY / (2 * size_of::<W>() + W::HEAP);
    let sorter: ext_sort::ExternalSorter<W, Infallible> = ExternalSorterBuilder::new()
        .with_threads_number(THREADS)
        .with_rw_buf_size(128 << 10)
        .with_buffer(LimitedBufferBuilder::new(items, true))
        .build()?;
    let mut sorted = sorter.sort_by(W::all().map(Ok), |a, b| a.key().cmp(&b.key()))?;
    Ok(sorted.try_for_each(|item| item.map(&mut *each))?)
}

/// `grenad` keeps one value for each key. The checksum shows that no key came twice.
struct KeepFirst;

impl grenad::MergeFunction for KeepFirst {
    type Error = Infallible;

    fn merge<'a>(&self, _: &[u8], values: &[Cow<'a, [u8]>]) -> Result<Cow<'a, [u8]>, Infallible> {
        Ok(values[0].clone())
    }
}

fn grenad<W: Workload>(each: &mut impl FnMut(W)) -> TaskResult {
    rayon::ThreadPoolBuilder::new().num_threads(THREADS).build_global()?;
    let mut builder = grenad::Sorter::builder(KeepFirst);
    builder.dump_threshold(MEMORY).allow_realloc(false).max_nb_chunks(usize::MAX).block_size(64 << 10);
    builder.sort_algorithm(grenad::SortAlgorithm::Unstable).sort_in_parallel(true);
    let (mut sorter, mut key, mut value) = (builder.build(), Vec::new(), Vec::new());
    for item in W::all() {
        item.encode(&mut key, &mut value);
        sorter.insert(&key, &value)?;
        key.clear();
        value.clear();
    }
    let mut sorted = sorter.into_stream_merger_iter()?;
    while let Some((key, value)) = sorted.next()? {
        each(W::decode(key, value));
    }
    Ok(())
}

/// Prints the seconds, the peak in MiB, and a checksum of the records and their order.
fn contend<W: Workload>(contender: &str) -> TaskResult {
    let (hasher, mut checksum) = (foldhash::fast::FixedState::default(), 0u64);
    let mut each = |item: W| checksum = checksum.wrapping_mul(31).wrapping_add(hasher.hash_one(item));
    let (started, job) = (Instant::now(), Job::default().memory(MEMORY).threads(THREADS));
    match contender {
        "spillfold" => W::spillfold(job.set(spillfold::key::TEMP_DIR, std::env::temp_dir().display()), each)?,
        "ext-sort" => ext_sort(&mut each)?,
        _ => grenad(&mut each)?,
    }
    println!("{} {} {checksum}", started.elapsed().as_secs_f64(), system::peak_resident() >> 20);
    Ok(())
}

fn compare(workload: &str) -> TaskResult {
    let (mut best, mut checksums) = ([(f64::MAX, 0u64); CONTENDERS.len()], Vec::new());
    for _ in 0..ROUNDS {
        for (contender, best) in CONTENDERS.iter().zip(&mut best) {
            let output =
                Command::new(std::env::current_exe()?).args(["--one", workload, contender]).output()?;
            let text = String::from_utf8(output.stdout)?;
            let [seconds, peak, checksum] = text.split_whitespace().collect::<Vec<_>>()[..] else {
                return Err(format!("{contender} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
            };
            *best = (best.0.min(seconds.parse()?), best.1.max(peak.parse()?));
            checksums.push(checksum.to_owned());
        }
    }
    assert!(checksums.iter().all(|checksum| *checksum == checksums[0]), "the results differ: {checksums:?}");
    for (contender, (seconds, peak)) in CONTENDERS.iter().zip(best) {
        println!("{workload:8}{contender:10}{seconds:6.2} s{peak:5} MiB{:6.1}×", seconds / best[0].0);
    }
    Ok(())
}

fn main() -> TaskResult {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--one", "edges", contender] => contend::<Edge>(contender),
        ["--one", "events", contender] => contend::<Event>(contender),
        ["--one", ..] => Err("the workloads are edges and events".into()),
        [] => ["edges", "events"].into_iter().try_for_each(compare),
        ref named => named.iter().copied().try_for_each(compare),
    }
}
