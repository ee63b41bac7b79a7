//! The throughput of each stage on one thread: `cargo bench --bench stages`.
#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::hint::black_box;
use std::sync::Arc;

use criterion::{
    BatchSize, BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main, measurement::WallTime,
};
use spillfold::storage::Local;
use spillfold::table::{Format, Table};
use spillfold::{Bytes, Destination, Emitter, Job, Lines, Result, extend::InputFormat, key};
use spillfold_buffer::{Accumulators, Batch, Buffer, RawFold};
use spillfold_memory::Budget;
use spillfold_output::{Append, Claim, FileSpec, Output};
use spillfold_record::{Blocks, block};
use spillfold_run::{Compression, KeyRange, MarkRule, Run, Spills};
use spillfold_tools::{Kind, generate};

const SIZE: u64 = 32_000_000;
const MARKS: MarkRule = MarkRule { group_len: &|key| key.len(), cuts_keys: false, memory: 1 << 20 };

fn data(kind: Kind) -> Vec<u8> {
    let mut bytes = Vec::new();
    generate(kind, SIZE, 1, &mut bytes).unwrap();
    bytes
}

fn stage<'a>(criterion: &'a mut Criterion, name: &str) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bytes(SIZE)).sample_size(10);
    group
}

/// The lines of an input, or the words of text, as keys without values.
fn batches(kind: Kind) -> Vec<Batch> {
    let data = data(kind);
    let keys: Vec<&[u8]> = spillfold::words(&data).collect();
    let batch = |keys: &[&[u8]]| {
        let mut batch = Batch { block: Bytes::new(), records: keys.len() };
        keys.iter().for_each(|key| block::push(&mut batch.block, key, &[]));
        batch
    };
    keys.chunks(500).map(batch).collect()
}

fn filled(batches: &[Batch]) -> Buffer {
    let mut buffer =
        Buffer::new(Budget::new(1 << 28).reserve(1 << 28, "a buffer").unwrap(), usize::MAX, false);
    batches.iter().for_each(|batch| _ = buffer.append(batch, 0));
    buffer
}

fn drain(mut records: impl Blocks) {
    let mut block = Bytes::new();
    while records.fill(&mut block).unwrap() {
        black_box(&mut block).clear();
    }
}

fn split(criterion: &mut Criterion) {
    fn read<F: InputFormat>(
        group: &mut BenchmarkGroup<WallTime>,
        name: &str,
        kind: Kind,
        format: impl Fn() -> F,
    ) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, data(kind)).unwrap();
        let job =
            || Job::default().set(key::THREADS, 1).input(&file).output(Destination::writer(std::io::sink()));
        let ignore = |record: F::Record<'_>, _: &mut Emitter<(), ()>| Ok(_ = black_box(record));
        group.bench_function(name, |bencher| bencher.iter(|| job().map_as(format(), ignore).run().unwrap()));
    }
    let mut group = stage(criterion, "split");
    read(&mut group, "lines", Kind::Text, Lines::default);
    read(&mut group, "csv", Kind::Orders, || Table::new(Format::Csv));
}

/// Keeps each key once.
struct Once;

impl RawFold for Once {
    const COMMUTATIVE: bool = true;

    fn add(&self, _: &mut [u8], _: &[u8], _: &mut Bytes) -> Result<bool> {
        Ok(true)
    }

    fn merge(&self, _: &[u8], rest: &mut Accumulators<'_>, _: &mut Bytes) -> Result<()> {
        rest.for_each(drop);
        Ok(())
    }
}

fn buffer(criterion: &mut Criterion) {
    let (mut group, words) = (stage(criterion, "buffer"), batches(Kind::Text));
    group.bench_function("fold words", |bencher| {
        let fold =
            |buffer: &mut Buffer| words.iter().for_each(|batch| _ = buffer.fold(&Once, batch, 0).unwrap());
        bencher.iter_batched_ref(|| filled(&[]), fold, BatchSize::PerIteration);
    });
    for kind in [Kind::Records, Kind::Urls, Kind::Orders] {
        let mut buffer = filled(&batches(kind));
        group.bench_function(format!("sort {kind:?}"), |bencher| bencher.iter(|| drain(buffer.sort())));
    }
}

fn shuffle(criterion: &mut Criterion) {
    let (mut group, urls) = (stage(criterion, "shuffle"), batches(Kind::Urls));
    for compression in [Compression::None, Compression::Lz4] {
        let spills = Spills::new(Arc::new(Local), std::env::temp_dir(), compression, 256 << 10);
        let spill = |batches| spills.write_run(&mut filled(batches).sort(), MARKS).unwrap().unwrap();
        group.bench_function(format!("sort and spill, {compression:?}"), |bencher| {
            bencher.iter(|| spill(&urls))
        });
        let runs: Vec<Run> = urls.chunks(urls.len().div_ceil(16)).map(spill).collect();
        let merge = || drain(spillfold_shuffle::merge(&runs, KeyRange::default(), false));
        group.bench_function(format!("merge 16 runs, {compression:?}"), |bencher| bencher.iter(merge));
    }
}

fn output(criterion: &mut Criterion) {
    let (mut group, lines, dir) =
        (stage(criterion, "output"), data(Kind::Urls), tempfile::tempdir().unwrap());
    for name in ["plain", "packed.gz"] {
        let write = || {
            let output = Output::new(
                Claim::new(Arc::new(Local), Destination::file(dir.path().join(name)), false).unwrap(),
            );
            lines
                .chunks(256 << 10)
                .for_each(|lines| output.append(FileSpec { name, header: &[], codec: None }, lines).unwrap());
            output.commit().unwrap()
        };
        group.bench_function(format!("write and commit {name}"), |bencher| bencher.iter(write));
    }
}

criterion_group!(stages, split, buffer, shuffle, output);
criterion_main!(stages);
