//! Each command gives what a simple model gives, in every format and under any settings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use spillfold::table::commands::{
    Count, Distinct, Group, Join, JoinKind, Keep, Options, Sort, Split, Top, Words,
};
use spillfold::table::{Format, ReadOptions};
use spillfold::{Destination, Job, Result, Summary};
use spillfold_tests::{Coverage, Disk, job, strained_job, strings};

type Table = Vec<Vec<String>>;

#[derive(Clone)]
struct Row {
    key: String,
    /// A number, and its value in hundredths.
    amount: String,
    cents: Option<i64>,
    id: String,
}

impl Row {
    fn cells(&self) -> Vec<String> {
        vec![self.key.clone(), self.amount.clone(), self.id.clone()]
    }

    /// In the order of `:num`, where empty comes last.
    fn rank(&self) -> i64 {
        self.cents.unwrap_or(i64::MAX)
    }
}

fn decimal(cents: i64, scale: usize) -> String {
    format!("{:.scale$}", cents as f64 / 100.0)
}

fn rows(rng: &mut Rng, count: usize) -> Vec<Row> {
    let (letters, variety) = (
        if rng.bool() { &['a', 'b', 'C'][..] } else { &['a', 'B', ',', '"', '\n', '\t', 'é', '\x01'] },
        rng.usize(1..4),
    );
    let row = |id: usize| {
        let scale = rng.usize(..3);
        let cents = (rng.u8(..9) > 0).then(|| rng.i64(-30..30) * [100, 10, 1][scale]);
        let key = (0..rng.usize(..=variety)).map(|_| rng.choice(letters).unwrap()).collect();
        Row {
            key,
            amount: cents.map_or(String::new(), |cents| decimal(cents, scale)),
            cents,
            id: format!("r{}", id % 700),
        }
    };
    (0..count).map(row).collect()
}

fn save(rows: &[Row], format: Format) -> Vec<u8> {
    if format == Format::JsonLines {
        return rows
            .iter()
            .flat_map(|row| {
                format!("{}\n", serde_json::json!({"amount": row.amount, "id": row.id, "key": row.key}))
                    .into_bytes()
            })
            .collect();
    }
    let mut file = csv::WriterBuilder::new()
        .delimiter(if format == Format::Csv { b',' } else { b'\t' })
        .from_writer(Vec::new());
    file.write_record(["amount", "id", "key"]).unwrap();
    rows.iter().for_each(|row| file.write_record([&row.amount, &row.id, &row.key]).unwrap());
    file.into_inner().unwrap()
}

/// The named columns of a result.
fn load(text: &str, format: Format, columns: &[&str]) -> Table {
    if format == Format::JsonLines {
        let cell = |value: &serde_json::Value| {
            value.as_str().map_or(if value.is_null() { String::new() } else { value.to_string() }, Into::into)
        };
        let row = |object: serde_json::Value| columns.iter().map(|column| cell(&object[column])).collect();
        return text.lines().map(|line| row(serde_json::from_str(line).unwrap())).collect();
    }
    let mut file = csv::ReaderBuilder::new()
        .delimiter(if format == Format::Csv { b',' } else { b'\t' })
        .from_reader(text.as_bytes());
    let header = file.headers().unwrap().clone();
    assert_eq!(header.len(), columns.len(), "{header:?}");
    let cell = |row: &csv::StringRecord, name: &str| {
        row[header.iter().position(|other| other == name).unwrap()].to_owned()
    };
    file.records().map(|row| columns.iter().map(|name| cell(row.as_ref().unwrap(), name)).collect()).collect()
}

const FORMATS: [Format; 3] = [Format::Csv, Format::Tsv, Format::JsonLines];
const COLUMNS: &[&str] = &["key", "amount", "id"];

/// Runs a command from and to random formats, and compares `columns` of its result with the model's.
fn check(
    seed: u64,
    outputs: &[Format],
    columns: &[&str],
    model: impl Fn(Vec<Row>) -> Table,
    run: impl Fn(Job, &Options) -> Result<Summary>,
) {
    let (mut rng, mut coverage) = (Rng::with_seed(seed), Coverage::default());
    for round in 0..30 {
        let (count, from, to) =
            (rng.choice([1, 40, 2500]).unwrap(), rng.choice(FORMATS).unwrap(), *rng.choice(outputs).unwrap());
        let rows = rows(&mut rng, if round < Coverage::FORCED_ROUNDS { 300 } else { count });
        let disk = Disk::with(
            rows.chunks(1000)
                .enumerate()
                .map(|(part, rows)| (format!("in/{part}.{}", from.extension()), save(rows, from))),
        );
        let job = Coverage::force(strained_job(&disk, &mut rng), round)
            .input("in")
            .output(Destination::file("out"));
        coverage.note(&run(job, &Options { to: Some(to), ..Options::default() }).unwrap());
        let (found, expected) = (load(&disk.text("out"), to, columns), model(rows));
        let differing = found.iter().zip(&expected).find(|(a, b)| a != b);
        assert!(
            found == expected,
            "round {round}, {from:?} to {to:?}: {} and {} rows, {differing:?}",
            found.len(),
            expected.len()
        );
    }
    coverage.assert_complete();
}

fn cells(rows: impl IntoIterator<Item = Row>) -> Table {
    rows.into_iter().map(|row| row.cells()).collect()
}

fn by_key(rows: Vec<Row>) -> BTreeMap<String, Vec<Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| groups.entry(row.key.clone()).or_default().push(row));
    groups
}

#[test]
fn sort_is_stable() {
    let model = |mut rows: Vec<Row>| {
        rows.sort_by_key(|row| (Reverse(row.key.clone()), row.rank()));
        cells(rows)
    };
    let sort = Sort { key: strings(&["key,amount:num:desc"]), reverse: true, ..Sort::default() };
    check(1, &FORMATS, COLUMNS, model, |job, options| sort.run(job, options));
}

#[test]
fn distinct_keeps_the_first_or_last_in_either_order() {
    let first = Distinct { key: strings(&["key"]), ..Distinct::default() };
    check(
        2,
        &FORMATS,
        COLUMNS,
        |rows| cells(by_key(rows).into_values().map(|rows| rows[0].clone())),
        |job, options| first.run(job, options),
    );
    let model = |rows: Vec<Row>| {
        let mut seen = BTreeSet::new();
        cells(
            rows.into_iter()
                .rev()
                .filter(|row| seen.insert(row.cells()))
                .collect::<Vec<_>>()
                .into_iter()
                .rev(),
        )
    };
    check(3, &FORMATS, COLUMNS, model, |job, options| {
        Distinct { keep: Keep::Last, keep_order: true, key: vec![] }.run(job, options)
    });
}

#[test]
fn count_ranks_equal_numbers_as_first_spelled() {
    let model = |rows: Vec<Row>| {
        let mut counts = BTreeMap::new();
        rows.iter().for_each(|row| counts.entry(row.rank()).or_insert((row.amount.clone(), 0)).1 += 1);
        let mut counts: Vec<_> = counts.into_values().collect();
        counts.sort_by_key(|(_, count)| Reverse(*count));
        counts.into_iter().take(20).map(|(amount, count)| vec![amount, count.to_string()]).collect()
    };
    check(4, &FORMATS, &["amount", "count"], model, |job, options| {
        Count { key: strings(&["amount:num"]), top: Some(20) }.run(job, options)
    });
}

#[test]
fn top_takes_the_first_rows_of_each_group() {
    let best = |mut rows: Vec<Row>| {
        rows.sort_by_key(|row| Reverse(row.cents));
        rows.into_iter().take(3)
    };
    let top = Top { key: strings(&["key"]), by: strings(&["amount:num:desc"]), count: 3 };
    check(
        5,
        &FORMATS,
        COLUMNS,
        |rows| cells(by_key(rows).into_values().flat_map(best)),
        |job, options| top.run(job, options),
    );
}

#[test]
fn group_computes_every_aggregate() {
    let of_group = |(key, rows): (String, Vec<Row>)| {
        let amounts: Vec<&str> =
            rows.iter().map(|row| &*row.amount).filter(|amount| !amount.is_empty()).collect();
        let scale =
            amounts.iter().filter_map(|amount| Some(amount.split_once('.')?.1.len())).max().unwrap_or(0);
        let mut cents: Vec<i64> = rows.iter().filter_map(|row| row.cents).collect();
        cents.sort();
        let (n, sum, squares) =
            (cents.len() as i64, cents.iter().sum::<i64>(), cents.iter().map(|c| c * c).sum::<i64>());
        let when = |least: i64, text: &dyn Fn() -> String| if n >= least { text() } else { String::new() };
        let quartile = |quarters: usize| {
            let (low, part) = (quarters * (cents.len() - 1) / 4, (quarters * (cents.len() - 1) % 4) as i64);
            ((cents[low] * (4 - part) + cents.get(low + 1).unwrap_or(&0) * part) as f64 / 400.0).to_string()
        };
        vec![
            key,
            rows.len().to_string(),
            n.to_string(),
            when(1, &|| decimal(sum, scale)),
            when(1, &|| decimal(cents[0], scale)),
            when(1, &|| decimal(cents[cents.len() - 1], scale)),
            when(1, &|| format!("{:?}", sum as f64 / (100 * n) as f64)),
            when(2, &|| {
                format!("{:?}", ((n * squares - sum * sum) as f64 / (10_000 * n * (n - 1)) as f64).sqrt())
            }),
            rows.iter().map(|row| &*row.key).filter(|key| !key.is_empty()).collect::<Vec<_>>().join("|"),
            when(1, &|| quartile(2)),
            when(1, &|| quartile(3)),
            amounts.iter().collect::<BTreeSet<_>>().len().to_string(),
            amounts.join(","),
            when(1, &|| amounts[0].into()),
            when(1, &|| amounts[amounts.len() - 1].into()),
        ]
    };
    let aggregates = [
        "count()",
        "count(amount)",
        "sum(amount)",
        "min(amount)",
        "max(amount)",
        "mean(amount)",
        "stddev(amount)",
        "concat(key, '|')",
        "median(amount)",
        "quantile(amount, 0.75)",
        "distinct_count(amount)",
        "concat(amount)",
        "first(amount)",
        "last(amount)",
    ];
    // The first few need no streams and no picks, which is a quicker way through the mapper.
    for (seed, used) in [(6, 7), (7, aggregates.len())] {
        let group = Group { key: strings(&["key"]), aggregates: strings(&aggregates[..used]) };
        let model = |rows| by_key(rows).into_iter().map(|group| of_group(group)[..=used].to_vec()).collect();
        check(seed, &FORMATS[..2], &[&["key"], &aggregates[..used]].concat(), model, |job, options| {
            group.run(job, options)
        });
    }
}

#[test]
fn every_kind_of_join() {
    let mut rng = Rng::with_seed(8);
    for round in 0..120 {
        let kind = [
            JoinKind::Inner,
            JoinKind::Left,
            JoinKind::Right,
            JoinKind::Full,
            JoinKind::Semi,
            JoinKind::Anti,
        ][round % 6];
        let (sizes, nulls) = (rng.choice([[5, 200], [200, 5], [60, 60]]).unwrap(), rng.bool());
        let ([left, right], formats) =
            (sizes.map(|size| rows(&mut rng, size)), [0; 3].map(|_| rng.choice(FORMATS).unwrap()));
        let paths = [0, 1].map(|side| format!("{side}.{}", formats[side].extension()));
        let disk = Disk::with([(&paths[0], save(&left, formats[0])), (&paths[1], save(&right, formats[1]))]);
        let (job, options) = (
            strained_job(&disk, &mut rng).output(Destination::file("out")),
            Options { to: Some(formats[2]), ..Options::default() },
        );
        let summary = Join { key: strings(&["key"]), right_key: vec![], kind, nulls }
            .run(job, (&paths[0]).into(), (&paths[1]).into(), &options)
            .unwrap();

        let (left, right, mut expected, mut sorted) = (by_key(left), by_key(right), Table::new(), [0, 0]);
        for key in left.keys().chain(right.keys()).collect::<BTreeSet<_>>() {
            let [lefts, rights] = [&left, &right].map(|side| side.get(key).map_or(&[][..], Vec::as_slice));
            let matched = !lefts.is_empty() && !rights.is_empty() && (nulls || !key.is_empty());
            let pair = |left: Vec<String>, right: Option<&Row>| {
                [left, right.map_or(strings(&["", ""]), |row| row.cells()[1..].to_vec())].concat()
            };
            match (kind, matched) {
                (JoinKind::Semi, true) | (JoinKind::Anti, false) => expected.extend(cells(lefts.to_vec())),
                (JoinKind::Semi | JoinKind::Anti, _) => {}
                (_, true) => expected.extend(
                    lefts.iter().flat_map(|left| rights.iter().map(|right| pair(left.cells(), Some(right)))),
                ),
                (_, false) => {
                    expected.extend(
                        lefts
                            .iter()
                            .filter(|_| matches!(kind, JoinKind::Left | JoinKind::Full))
                            .map(|left| pair(left.cells(), None)),
                    );
                    expected.extend(
                        rights
                            .iter()
                            .filter(|_| matches!(kind, JoinKind::Right | JoinKind::Full))
                            .map(|right| pair(strings(&[key, "", ""]), Some(right))),
                    );
                }
            }
            sorted = [
                sorted[0] + usize::from(matched) * lefts.len(),
                sorted[1] + usize::from(matched) * rights.len(),
            ];
        }
        let columns = &["key", "amount", "id", "amount_right", "id_right"]
            [..if matches!(kind, JoinKind::Semi | JoinKind::Anti) { 3 } else { 5 }];
        assert!(
            load(&disk.text("out"), formats[2], columns) == expected,
            "round {round}: {kind:?}, {formats:?}"
        );
        if kind == JoinKind::Inner && sizes != [60, 60] {
            let of_large = sorted[usize::from(sizes[0] == 5)] as u64;
            assert!(
                summary.map_output_records <= of_large + 5,
                "rows that the small side rules out were sorted"
            );
        }
    }
}

fn output(
    file: (&str, &str),
    options: &Options,
    run: impl FnOnce(Job, &Options) -> Result<Summary>,
) -> String {
    let disk = Disk::with([file]);
    match run(job(&disk, &[]).input(file.0).output(Destination::file("out")), options) {
        Ok(_) => disk.files("out").map_or(String::new(), |_| disk.text("out")),
        Err(error) => error.to_string(),
    }
}

fn group(file: (&str, &str), key: &[&str], aggregates: &str) -> String {
    output(file, &Options::default(), |job, options| {
        Group { key: strings(key), aggregates: strings(&[aggregates]) }.run(job, options)
    })
}

#[test]
fn numbers_are_exact_at_any_size() {
    let csv = format!("x\n{}0.000000000000000001\n1e30\n-5\n", "999999999999999999\n".repeat(400));
    assert_eq!(
        group(("a.csv", &csv), &[], "sum(x) as s, min(x) as lo, quantile(x, 1) as hi, count(x) as n"),
        "s,lo,hi,n\n1000000000399999999999999999595.000000000000000001,-5.000000000000000000,1000000000000000000000000000000,403\n"
    );
    assert_eq!(
        group(("a.csv", "x\n1\ninf\n"), &[], "sum(x), max(x), min(x)"),
        "sum(x),max(x),min(x)\ninf,inf,1\n"
    );
}

#[test]
fn a_number_can_stand_for_a_missing_value() {
    let csv = format!("v\n{}-999\n9999\n-999.0\n", "1\n".repeat(20));
    let read = ReadOptions { missing: strings(&["-999", "9999"]), ..ReadOptions::default() };
    let run = |command: &dyn Fn(Job, &Options) -> Result<Summary>| {
        output(("a.csv", &csv), &Options { read: read.clone(), ..Options::default() }, command)
    };
    let group = Group { key: Vec::new(), aggregates: strings(&["sum(v) as s, max(v) as m, count(v) as n"]) };
    assert_eq!(run(&|job, options| group.run(job, options)), "s,m,n\n-979.0,1.0,21\n");
    let count = Count { key: strings(&["v:num"]), top: None };
    assert_eq!(run(&|job, options| count.run(job, options)), "v,count\n-999.0,1\n1,20\n-999,2\n");
}

#[test]
fn a_table_keeps_its_header_and_no_row_is_taken_for_one() {
    assert_eq!(group(("a.csv", "k,x\n"), &["k"], "sum(x)"), "k,sum(x)\n");
    assert_eq!(group(("a.csv", "k,x\n"), &[], "count(), sum(x)"), "count(),sum(x)\n0,\n");
    assert_eq!(group(("a.csv", ""), &["k"], "sum(x)"), "");
    assert!(
        group(("a.csv", "a,1\nb,2\n"), &["1"], "sum(2)").contains("give --no-header if that row is data")
    );
}

#[test]
fn json_columns_are_paths_and_keep_their_types() {
    let lines = "{\"u\": {\"id\": 7, \"tags\": [1]}, \"ms\": 1.50}\n{\"u\": {\"id\": 7}, \"ms\": \"2\"}\n{\"ms\": null}\n";
    assert_eq!(
        group(("a.jsonl", lines), &["u.id"], "sum(ms) as ms, last(u.tags) as tags"),
        "{\"u.id\":null,\"ms\":null,\"tags\":null}\n{\"u.id\":7,\"ms\":3.50,\"tags\":[1]}\n"
    );
    let sorted = output(("a.jsonl", lines), &Options::default(), |job, options| {
        Sort { key: strings(&["ms:num"]), ..Sort::default() }.run(job, options)
    });
    assert_eq!(sorted, lines);
}

#[test]
fn lines_are_bytes_and_only_line_feeds_end_them() {
    let (file, usual) = (("a.txt", "\u{feff}b \"a\r\n\nb\rc\nb \"a\nb"), Options::default());
    let sort = |sort: Sort| output(file, &usual, |job, options| sort.run(job, options));
    assert_eq!(sort(Sort::default()), "\nb\nb\rc\nb \"a\nb \"a\n");
    assert_eq!(sort(Sort { reverse: true, unique: true, ..Sort::default() }), "b \"a\nb\rc\nb\n\n");
    assert_eq!(
        sort(Sort { check: true, ..Sort::default() }),
        "a.txt, byte 9: not sorted: \"\" belongs before the row above it"
    );
    assert_eq!(
        output(file, &usual, |job, options| Count::default().run(job, options)),
        "\t1\nb\t1\nb\rc\t1\nb \"a\t2\n"
    );
    assert_eq!(
        output(file, &usual, |job, options| Words { top: Some(2) }.run(job, options)),
        "b\t4\n\"a\t2\n"
    );
    let spaced = Options { read: ReadOptions { delimiter: Some(b' '), ..ReadOptions::default() }, ..usual };
    assert_eq!(
        output(file, &spaced, |job, options| Count { key: strings(&["2"]), top: None }.run(job, options)),
        " 3\n\"a 2\n"
    );
}

fn split(keys: &[&str], hive: bool) -> (Arc<Disk>, Vec<String>) {
    let rows: String =
        [2, 1].iter().flat_map(|n| keys.iter().map(move |key| format!("\"{key}\",{n}\n"))).collect();
    let disk = Disk::with([("a.csv", format!("k,n\n{rows}"))]);
    let split = Split { key: strings(&["k"]), sort_by: strings(&["n"][..usize::from(hive)]), hive };
    split.run(job(&disk, &[]).input("a.csv").output("out"), &Options::default()).unwrap();
    let names = disk.files("out").unwrap().into_keys().filter(|name| name != "_SUCCESS").collect();
    (disk, names)
}

#[test]
fn split_gives_each_key_a_safe_name() {
    let (disk, names) = split(&["", "..", "../x", "_x", "US", "Us", "us", "é", "北京"], false);
    assert_eq!(
        names,
        [
            "%.csv",
            "%2e.%2fx.csv",
            "%2e..csv",
            "%5fx.csv",
            "%c3%a9.csv",
            "US~3.csv",
            "Us~1.csv",
            "us.csv",
            "北京.csv"
        ]
    );
    assert_eq!(disk.text("out/Us~1.csv"), "k,n\n\"Us\",2\n\"Us\",1\n");
    let (disk, names) = split(&["", "a/B"], true);
    assert_eq!(names, ["k=__HIVE_DEFAULT_PARTITION__/part-00000.csv", "k=a%2f%42/part-00000.csv"]);
    assert_eq!(disk.text("out/k=a%2f%42/part-00000.csv"), "k,n\n\"a/B\",1\n\"a/B\",2\n");
    let long = "_".repeat(400);
    assert_eq!(split(&[&long], false).1[0].replace("+/+", ""), format!("%5f{}.csv", &long[1..]));
}
