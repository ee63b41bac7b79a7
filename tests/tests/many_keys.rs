//! `group`, `top` and `words` against models, on inputs that take their mappers through every change of course:
//! keys that grow longer or too many, numbers that gain decimals, and rows that are rejected.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use spillfold::table::Format;
use spillfold::table::commands::{Group, Options, Top, Words};
use spillfold::{Destination, Job, Profile, Result, Summary, fold};
use spillfold_tests::{Disk, job};

const ROWS: usize = 60_000;

struct Row {
    name: String,
    /// A number, and how it is spelled.
    code: (u32, String),
    /// In thousandths, and how many decimals it is written with.
    amount: Option<(i64, usize)>,
    is_bad: bool,
}

fn decimal(thousandths: i64, decimals: usize) -> String {
    let text = format!(
        "{}{}.{:03}",
        if thousandths < 0 { "-" } else { "" },
        thousandths.abs() / 1000,
        thousandths.abs() % 1000
    );
    text[..text.len() - 3 + decimals].trim_end_matches('.').into()
}

/// Later rows have longer names and more decimals.
fn rows(rng: &mut Rng, keys: u32) -> Vec<Row> {
    let longest = rng.choice([8, 16, 40, 200]).unwrap();
    let mut row = |index: usize| {
        let (key, decimals) = (rng.u32(..keys), rng.usize(..=index * 4 / ROWS));
        let len = if index < ROWS / 2 || rng.u16(..500) > 0 { 8 } else { rng.usize(..=longest) };
        let size = (rng.i64(-1 << 40..1 << 40) >> rng.u8(..40)) * 10i64.pow(3 - decimals as u32);
        Row {
            name: format!("{:0200}", key / 3)[200 - len..].into(),
            code: (key % 3, format!("{}{}", "0".repeat(rng.usize(..2)), key % 3)),
            amount: (rng.u8(..10) > 0).then_some((size, decimals)),
            is_bad: rng.u16(..3000) == 0,
        }
    };
    (0..ROWS).map(&mut row).collect()
}

fn line(row: &Row, code: &str) -> String {
    format!(
        "{},{code},{}\n",
        row.name,
        row.amount.map_or(String::new(), |(size, decimals)| decimal(size, decimals))
    )
}

/// Checks a command on three files, whose bad rows have a code that is no number.
fn check(header: &str, model: impl Fn(&[&Row]) -> String, run: impl Fn(Job, &Options) -> Result<Summary>) {
    let mut rng = Rng::with_seed(41);
    for (keys, memory, threads) in
        [(1, 64, 1), (300, 16, 2), (3000, 16, 1), (20_000, 256, 3), (1 << 30, 256, 1)]
    {
        let rows = rows(&mut rng, keys);
        let save = |(part, rows): (usize, &[Row])| {
            let lines = rows.iter().map(|row| line(row, if row.is_bad { "x" } else { &row.code.1 }));
            (format!("in/{part}.csv"), format!("name,code,amount\n{}", lines.collect::<String>()))
        };
        let disk = Disk::with(rows.chunks(ROWS / 3).enumerate().map(save));
        let job = job(&disk, &[&format!("spillfold.memory={memory}M")]).threads(threads);
        let options = Options { rejects: Some("rejects".into()), ..Options::default() };
        let summary = run(job.input("in").output(Destination::file("out")), &options).unwrap();
        assert_eq!(summary.records_rejected, rows.iter().filter(|row| row.is_bad).count() as u64);

        let mut groups = BTreeMap::<_, Vec<&Row>>::new();
        for row in rows.iter().filter(|row| !row.is_bad) {
            groups.entry((&row.name, row.code.0)).or_default().push(row);
        }
        let (found, expected) =
            (disk.text("out"), groups.values().fold(format!("{header}\n"), |all, rows| all + &model(rows)));
        assert!(
            found == expected,
            "{keys} keys: {:?}",
            found.lines().zip(expected.lines()).find(|(a, b)| a != b)
        );
    }
}

fn key() -> Vec<String> {
    vec!["name,code:num".into()]
}

#[test]
fn group_is_exact_and_shows_the_first_spelling() {
    let aggregates = "count(),count(amount),sum(amount),min(amount),max(amount),distinct_count(amount)";
    let model = |rows: &[&Row]| {
        let mut amounts: Vec<_> = rows.iter().filter_map(|row| row.amount).collect();
        let (sizes, decimals) =
            (|| amounts.iter().map(|amount| amount.0), amounts.iter().map(|amount| amount.1).max());
        let mut line = format!("{},{},{},{}", rows[0].name, rows[0].code.1, rows.len(), amounts.len());
        for size in [Some(sizes().sum()), sizes().min(), sizes().max()] {
            write!(line, ",{}", size.zip(decimals).map_or(String::new(), |(size, own)| decimal(size, own)))
                .unwrap();
        }
        amounts.sort_unstable();
        amounts.dedup();
        format!("{line},{}\n", amounts.len())
    };
    let group = Group { key: key(), aggregates: vec![aggregates.into()] };
    check(&format!("name,code,{aggregates}"), model, |job, options| group.run(job, options));
}

#[test]
fn concat_and_median_are_those_of_all_rows_in_input_order() {
    let model = |rows: &[&Row]| {
        let amounts: Vec<_> = rows.iter().filter_map(|row| row.amount).collect();
        let items: Vec<_> = amounts.iter().map(|(size, decimals)| decimal(*size, *decimals)).collect();
        let mut sizes: Vec<_> = amounts.iter().map(|amount| amount.0).collect();
        sizes.sort_unstable();
        let median =
            sizes.get(sizes.len() / 2).map(|upper| (upper + sizes[(sizes.len() - 1) / 2]) as f64 / 2000.0);
        let median = median.map_or(String::new(), |median| median.to_string());
        format!("{},{},{median},{}\n", rows[0].name, rows[0].code.1, items.join(" "))
    };
    let group =
        Group { key: key(), aggregates: vec!["median(amount) as m, concat(amount, ' ') as c".into()] };
    check("name,code,m,c", model, |job, options| group.run(job, options));
}

#[test]
fn top_keeps_the_first_rows() {
    let model = |rows: &[&Row]| {
        let mut rows = rows.to_vec();
        rows.sort_by_key(|row| row.amount.map_or(i64::MAX, |amount| amount.0));
        rows.iter().take(2).map(|row| line(row, &row.code.1)).collect()
    };
    let top = Top { key: key(), by: vec!["amount:num".into()], count: 2 };
    check("name,code,amount", model, |job, options| top.run(job, options));
}

#[test]
fn a_row_that_cannot_be_written_keeps_no_other_out_of_the_top() {
    let disk = Disk::with([("in.csv", &b"k,n,note\na,3,ok\nb,5,ok\na,1,\xff\na,2,ok\n"[..])]);
    let options =
        Options { to: Some(Format::JsonLines), rejects: Some("rejects".into()), ..Options::default() };
    let top = Top { key: vec!["k".into()], by: vec!["n".into()], count: 2 };
    top.run(job(&disk, &[]).input("in.csv").output(Destination::file("out")), &options).unwrap();
    let numbers: String = disk.text("out").chars().filter(char::is_ascii_digit).collect();
    assert_eq!(numbers, "235");
}

#[test]
fn a_row_that_cannot_be_written_is_rejected_even_if_it_is_not_in_the_top() {
    let rows = [&b"k,n,note\n"[..], &b"a,1,ok\na,2,\"\xff\n\"\n".repeat(300)].concat();
    let (disk, top) =
        (Disk::with([("in.csv", rows)]), Top { key: vec!["k".into()], by: vec!["n".into()], count: 1 });
    for to in [Format::JsonLines, Format::Parquet] {
        let options = Options { to: Some(to), rejects: Some("rejects".into()), ..Options::default() };
        let summary =
            top.run(job(&disk, &[]).input("in.csv").output(Destination::file("out")), &options).unwrap();
        assert_eq!((summary.records_rejected, summary.records_out), (300, 1), "{to:?}");
    }
}

#[test]
fn words_are_counted_whatever_their_lengths_and_frequencies() {
    let mut rng = Rng::with_seed(6);
    let mut word = |_| {
        let (rank, gap) =
            (rng.u32(..) >> rng.u32(..32), rng.choice([" ", " ", " ", "\t ", "\r\n", "\n\n"]).unwrap());
        let len = if rng.u16(..20_000) == 0 { 9000 } else { rank as usize % 13 };
        format!("{}{}{gap}", rank / 13, "\0".repeat(len))
    };
    let (text, mut counts) = ((0..500_000).map(&mut word).collect::<String>(), BTreeMap::new());
    text.split_ascii_whitespace().for_each(|word| *counts.entry(word).or_insert(0) += 1);
    let expected: String = counts.iter().map(|(word, count)| format!("{word}\t{count}\n")).collect();
    let disk = Disk::with([("in", text.trim_end())]);
    for setting in
        ["spillfold.threads=1", "spillfold.split.size=5000", "spillfold.threads=5000", "spillfold.memory=1G"]
    {
        let job = job(&disk, &["spillfold.memory=16M", setting]).input("in").output(Destination::file("out"));
        Words::default().run(job, &Options::default()).unwrap();
        assert!(disk.text("out") == expected, "{setting}");
    }
}

#[test]
fn a_profile_counts_the_rows_that_a_mapper_has_added_up() {
    let (disk, profile) =
        (Disk::with([("in.csv", format!("k\n{}", "a\na\na\nb\n".repeat(1000)))]), Profile::new());
    let job = job(&disk, &[]).profiled(&profile).input("in.csv").output(Destination::file("out"));
    Group { key: vec!["k".into()], aggregates: vec!["count()".into()] }
        .run(job, &Options::default())
        .unwrap();
    assert_eq!(profile.timeline().heaviest_keys, [(b"a".into(), 3000), (b"b".into(), 1000)]);
}

#[test]
fn a_fold_finds_its_first_keys_among_very_many() {
    let disk = Disk::with([("in", "x\n")]);
    let mapped =
        job(&disk, &["spillfold.memory=256M"]).input("in").output(Destination::file("out")).map(|_, out| {
            for number in 0..1_000_000u64 {
                [number, number % 1000].into_iter().for_each(|key| out.emit(key, 1u64));
            }
            Ok(())
        });
    let summary = mapped.fold(fold::Sum).run().unwrap();
    let expected: String =
        (0..1_000_000).map(|key| format!("{key}\t{}\n", if key < 1000 { 1001 } else { 1 })).collect();
    assert!(disk.text("out") == expected && summary.combine_output_records < 1_010_000);
}
