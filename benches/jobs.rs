//! The throughput of whole jobs, in memory and spilling: `cargo bench --bench jobs`.
#![allow(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use spillfold::fold::Sum;
use spillfold::table::ReadOptions;
use spillfold::table::commands::{Distinct, Group, Options, Sort};
use spillfold::{Destination, Job, Result, Summary};
use spillfold_tools::{Kind, generate};

const SIZE: u64 = 100_000_000;

fn bench(criterion: &mut Criterion, name: &str, kind: Kind, run: impl Fn(Job, &Options) -> Result<Summary>) {
    let dir = tempfile::tempdir().unwrap();
    let input = dir.path().join(if kind == Kind::Orders { "in.csv" } else { "in.txt" });
    generate(kind, SIZE, 1, &mut std::fs::File::create(&input).unwrap()).unwrap();
    let options =
        Options { read: ReadOptions { header: Some(false), ..ReadOptions::default() }, ..Options::default() };
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Bytes(SIZE)).sample_size(10);
    for memory in ["32M", "1G"] {
        let job =
            || Job::default().memory(memory).input(&input).output(Destination::file(dir.path().join("out")));
        group.bench_function(memory, |bencher| bencher.iter(|| run(job(), &options).unwrap()));
    }
}

fn all(criterion: &mut Criterion) {
    bench(criterion, "word count", Kind::Text, |job, _| {
        let mapped = job.map(|line, out| {
            line.words().for_each(|word| out.emit(word, 1u64));
            Ok(())
        });
        mapped.fold(Sum).run()
    });
    bench(criterion, "sort", Kind::Records, |job, options| Sort::default().run(job, options));
    bench(criterion, "distinct", Kind::Urls, |job, options| Distinct::default().run(job, options));
    for (name, key) in [("group, many keys", "1"), ("group, few keys", "2")] {
        let group = Group { key: vec![key.into()], aggregates: vec!["count(), max(3)".into()] };
        bench(criterion, name, Kind::Orders, |job, options| group.run(job, options));
    }
}

criterion_group!(jobs, all);
criterion_main!(jobs);
