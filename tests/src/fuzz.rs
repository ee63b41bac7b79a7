//! Ways to put any bytes through each parser. They panic only where spillfold is at fault.
//!
//! `tools/fuzz` drives them with `cargo fuzz`, and the ordinary tests with seeded changes to [`seeds`].

pub mod parquet;
pub mod streaming;

use std::io::Write;

use spillfold::hadoop::streaming::Streaming;
use spillfold::hadoop::{GenericOptions, KeyValueInput, SequenceFileInput, SequenceFileOutput, TextInput};
use spillfold::table::commands::{Group, Join, JoinKind, Options, Sort};
use spillfold::table::{Format, ReadOptions};
use spillfold::{Codec, Config, Destination, Error, Job, Result, Summary, key};

use crate::{Disk, job};

/// How many parsers the first byte of an input chooses among.
pub const PARSERS: u8 = 12;

/// Puts `data` after its first byte through the parser that this byte chooses.
pub fn parse(data: &[u8]) {
    let Some((&choice, bytes)) = data.split_first() else { return };
    let (text, variant) = (String::from_utf8_lossy(bytes), usize::from(choice / PARSERS));
    match choice % PARSERS {
        0 => table(Format::Csv, bytes, variant),
        1 => table(Format::JsonLines, bytes, variant),
        2 => table(Format::Lines, bytes, variant),
        3 => table(Format::Csv, &[b"a,b\nk,", bytes].concat(), variant),
        4 => {
            let (key, aggregates) = text.split_once('\n').unwrap_or(("1", &text));
            let group = Group { key: vec![key.into()], aggregates: vec![aggregates.into()] };
            run("in.csv", b"a,b c,d:e\n1,2,3\n1,,x\n", 0, |job| group.run(job, &Options::default()));
        }
        5 => drop(run("in/a/b.txt", b"x", 0, |job| job.input(&*text).map_identity().run())),
        6 => {
            let mut config = Config::new();
            text.lines().for_each(|definition| drop(config.define(definition)));
            config.keys().for_each(|key| drop((config.get::<spillfold::Size>(key), config.get::<i64>(key))));
        }
        7 => {
            let name = format!("in.{}", Codec::ALL[variant % Codec::ALL.len()].extension());
            run(&name, bytes, 0, |job| job.map_identity().run());
        }
        8 => drop(run("in", bytes, variant, |mut job| {
            let format = SequenceFileInput::new(&mut job)?;
            job.map_as(format, |record, out| {
                out.emit(format!("{record:?}"), ());
                Ok(())
            })
            .run()
        })),
        9 => {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            // An include would read whatever file of this machine the bytes name.
            file.write_all(text.replace("href", "").as_bytes()).unwrap();
            let mut options = GenericOptions::default();
            options.accept("-conf", || file.path().to_str().map(Into::into)).unwrap();
            drop(options.into_config());
        }
        10 => at_any_split_size("in", bytes, variant, |job| {
            match bytes.get(..variant % 4).filter(|end| !end.is_empty()) {
                Some(end) => job
                    .map_as(TextInput::delimited(end), |line, out| {
                        out.emit(line.offset, line.bytes);
                        Ok(())
                    })
                    .run(),
                None => job
                    .map_as(KeyValueInput::new(b'\t'), |(key, value), out| {
                        out.emit(key, value);
                        Ok(())
                    })
                    .run(),
            }
        }),
        _ => key_fields(&text),
    }
}

/// The output of a job on one file, unless it fails as bad input may make it.
fn run(
    name: &str,
    file: &[u8],
    split_size: usize,
    work: impl FnOnce(Job) -> Result<Summary>,
) -> Option<Vec<u8>> {
    let (disk, mut output) = (Disk::with([(name, file)]), Vec::new());
    let job = job(&disk, &["spillfold.threads=1", "spillfold.memory=16M"])
        .input(name)
        .output(Destination::writer(&mut output));
    match work(if split_size == 0 { job } else { job.set(key::SPLIT_SIZE, split_size) }) {
        Err(error @ Error::Panic { .. }) => panic!("{error}"),
        outcome => outcome.ok().map(|_| output),
    }
}

fn at_any_split_size(name: &str, file: &[u8], size: usize, work: impl Fn(Job) -> Result<Summary>) {
    assert_eq!(run(name, file, 0, &work), run(name, file, size + 1, &work));
}

fn table(format: Format, file: &[u8], variant: usize) {
    let read = ReadOptions {
        format: Some(format),
        delimiter: (format == Format::Lines).then_some(b','),
        header: [None, Some(false), Some(true)][variant % 3],
        ragged: variant % 2 == 1,
        decimal_comma: variant == 7,
        thousands: (variant == 8).then_some(' '),
        ..ReadOptions::default()
    };
    let to = [None, Some(Format::Tsv), Some(Format::JsonLines), Some(Format::Lines), Some(Format::Parquet)]
        [variant % 5];
    let (options, first) = (
        Options { read, to, rejects: (variant % 7 > 2).then(|| "bad".into()), ..Options::default() },
        || vec!["1".to_owned()],
    );
    let aggregates = vec!["sum(2), stddev(2), min(2), median(2), concat(1), last(2)".into()];
    let group = Group { key: first(), aggregates };
    at_any_split_size("in", file, variant, |job| Sort::default().run(job, &options));
    at_any_split_size("in", file, variant, |job| group.run(job, &options));
    let join = Join { key: first(), right_key: vec!["2".into()], kind: JoinKind::Full, nulls: false };
    run("in", file, 0, |mut job| {
        let input = job.take_inputs().remove(0);
        join.run(job, input.clone(), input, &options)
    });
}

/// The first line is the options of Streaming's comparator and partitioner, and the rest are keys. No command is run.
fn key_fields(text: &str) {
    let (options, keys) = text.split_once('\n').unwrap_or((text, ""));
    let [comparator, partitioner] = ["comparator", "partitioner"]
        .map(|role| format!("-Dmapreduce.partition.key{role}.options={options}"));
    let fixed = "-Dmapreduce.job.output.key.comparator.class=KeyFieldBasedComparator -Dmap.output.key.field.separator=. \
                 -input in -output out -inputformat KeyValueTextInputFormat -partitioner KeyFieldBasedPartitioner -numReduceTasks 2";
    let arguments = [comparator, partitioner].into_iter().chain(fixed.split_whitespace().map(Into::into));
    let Ok((streaming, config)) = Streaming::parse(GenericOptions::default(), arguments) else { return };
    let job = Job::new(config).set(key::THREADS, 1).memory("16M").with_storage(Disk::with([("in", keys)]));
    if let Err(failure) = streaming.run(job, &|_| {}) {
        assert!(!matches!(failure.error, Error::Panic { .. }), "{failure}");
    }
}

/// Valid inputs for every parser, each after the byte that chooses it.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed =
        |parser: u8, variant: usize, bytes: &[u8]| [&[parser + PARSERS * variant as u8], bytes].concat();
    let texts: [(u8, &str); 10] = [
        (0, "\u{feff}k,n\r\n\"a,\"\"b\",1.5\n\nc,-2e3\nc,\n"),
        (1, "{\"k\":\"a\\u00e9\",\"n\":1.5,\"o\":{\"p\":[true,null]}}\n{\"k\":7,\"n\":\"-2\"}\n"),
        (2, "a,1\r\nb,2,3\n\nc"),
        (3, "-12345678901234567890.5e-3\nk,inf\nk,1 000"),
        (4, "a:num:desc,d:e\ncount(), quantile(b c, 0.5) as q, concat('d:e', ';')"),
        (5, "i{n,x}/[^b]/*.t\\x?"),
        (6, "a=${b${c}}${env.NO_SUCH:-0x10}\nb1=1.5GiB\nc=1"),
        (
            9,
            "<configuration><property><name>a</name><value>&lt;b</value><final>true</final></property></configuration>",
        ),
        (10, "a\tb\r\nab\rabab\n"),
        (11, "-k2,2nr -k1.2,1.3\nab.10\ncd.-2.5\n\n"),
    ];
    let mut seeds: Vec<_> = (0..4)
        .flat_map(|variant| texts.map(|(parser, text)| seed(parser, variant, text.as_bytes())))
        .collect();
    for (variant, codec) in Codec::ALL.into_iter().enumerate() {
        let mut file = Vec::new();
        seeds.extend(codec.compress(b"one\ntwo\none\ntwo\n", &mut file).map(|()| seed(7, variant, &file)));
    }
    for kind in ["NONE", "RECORD", "BLOCK"] {
        let file = run("in", b"a\nb\n", 0, |job| {
            let mut job = job
                .set(key::COMPRESS, kind != "NONE")
                .set("mapreduce.output.fileoutputformat.compress.type", kind);
            let output = SequenceFileOutput::<Vec<u8>, i64>::from_config(job.config())
                .and_then(|format| job.main_output_as(format))?;
            let mapped = job.map(|line, out| {
                out.emit(line.bytes, -200i64);
                Ok(())
            });
            mapped.write_as(&output).run()
        });
        seeds.push(seed(8, 0, &file.unwrap()));
    }
    seeds
}
