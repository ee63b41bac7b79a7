//! Parquet in and out, against the writer and the reader of the `parquet` crate, which code pages on their own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::printer::print_schema;
use spillfold::extend::{Extent, Reading};
use spillfold::table::commands::{Count, Distinct, Group, Join, JoinKind, Options, Sort, Split, Top, Words};
use spillfold::table::{Format, Table};
use spillfold::{Bytes, Destination, Error, Job, Result, Summary, key};
use spillfold_tests::parquet_files::{EVERY_TYPE, Rows, random_rows, save};
use spillfold_tests::{Disk, job, strained_job, strings};

fn rows(text: &str) -> Rows {
    text.split(';').map(|row| row.split(',').map(String::from).collect()).collect()
}

fn names(text: &str) -> Vec<String> {
    vec![text.into()]
}

fn open(file: &[u8]) -> SerializedFileReader<bytes::Bytes> {
    SerializedFileReader::new(bytes::Bytes::copy_from_slice(file)).unwrap()
}

/// The rows of a file, as the crate shows them.
fn load(file: &[u8]) -> Vec<String> {
    let row = |row: parquet::record::Row| {
        row.get_column_iter().map(|cell| cell.1.to_string()).collect::<Vec<_>>().join(",")
    };
    open(file).get_row_iter(None).unwrap().map(|found| row(found.unwrap())).collect()
}

fn schema(file: &[u8]) -> String {
    let mut text = Vec::new();
    print_schema(&mut text, open(file).metadata().file_metadata().schema());
    let text = String::from_utf8(text).unwrap();
    text.lines().filter_map(|line| line.trim().strip_prefix("OPTIONAL ")).collect::<Vec<_>>().join(" ")
}

fn output(
    mut job: Job<'_>,
    to: Option<Format>,
    command: impl FnOnce(Job<'_>, &Options) -> Result<Summary>,
) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let sources = job.take_inputs();
    let job = sources.into_iter().fold(job.sibling(), Job::input).output(Destination::writer(&mut file));
    command(job, &Options { to, ..Options::default() })?;
    Ok(file)
}

/// What a command makes of the directory `in`.
fn run(
    disk: &Arc<Disk>,
    to: Format,
    command: impl FnOnce(Job<'_>, &Options) -> Result<Summary>,
) -> Result<Vec<u8>> {
    output(job(disk, &[]).input("in"), Some(to), command)
}

fn text(disk: &Arc<Disk>, to: Format, command: impl FnOnce(Job<'_>, &Options) -> Result<Summary>) -> String {
    run(disk, to, command).map_or_else(|error| error.to_string(), |file| String::from_utf8(file).unwrap())
}

fn disk_with(fields: &str, cells: &str) -> Arc<Disk> {
    Disk::with([("in/a.parquet", save(fields, &rows(cells), &mut Rng::with_seed(1)))])
}

fn sort(key: &str) -> impl Fn(Job<'_>, &Options) -> Result<Summary> + use<> {
    let sort = Sort { key: names(key), ..Sort::default() };
    move |job, options| sort.run(job, options)
}

fn group(key: &str, aggregates: &str) -> impl Fn(Job<'_>, &Options) -> Result<Summary> + use<> {
    let group = Group { key: names(key), aggregates: names(aggregates) };
    move |job, options| group.run(job, options)
}

#[test]
fn rows_keep_their_types_and_values_in_any_encoding_and_settings() {
    let mut rng = Rng::with_seed(7);
    for round in 0..40 {
        let mut all = random_rows([0, 1, 60, 1500][round % 4], &mut rng);
        let (first, second) = all.split_at(all.len() / 3);
        let files = [("in/a.parquet", first), ("in/b.parquet", second)]
            .map(|(name, rows)| (name, save(EVERY_TYPE, rows, &mut rng)));
        let disk = Disk::with(files);
        let job = strained_job(&disk, &mut rng).set(key::SPLIT_SIZE, rng.choice([500, 1 << 25]).unwrap());
        let sorted = output(job.input("in"), None, sort("n")).unwrap();
        all.sort_by_key(|row| row[0].parse::<i128>().unwrap_or(i128::MAX));
        let expected = save(EVERY_TYPE, &all, &mut rng);
        assert_eq!(schema(&sorted), schema(&expected));
        assert!(load(&sorted) == load(&expected), "round {round}");

        let mut totals = BTreeMap::<_, (usize, Option<i64>)>::new();
        for row in &all {
            let total = totals.entry((row[1] == "~", &row[1])).or_default();
            *total = (total.0 + 1, [total.1, row[3].parse().ok()].into_iter().flatten().reduce(|a, b| a + b));
        }
        let shown = |((is_null, key), (count, sum)): ((bool, &String), (usize, Option<i64>))| {
            format!(
                "{},{count},{}",
                if is_null { "null".into() } else { format!("\"{key}\"") },
                sum.map_or("null".into(), |sum| sum.to_string())
            )
        };
        let job = strained_job(&disk, &mut rng).set(key::SPLIT_SIZE, 3000);
        let grouped = output(job.input("in"), None, group("s", "count(), sum(i)")).unwrap();
        assert_eq!(load(&grouped), totals.into_iter().map(shown).collect::<Vec<_>>());
    }
}

/// One row at a time, nothing is added up before the engine's fold.
#[test]
fn few_keys_are_added_up_as_many_are() {
    let mut rng = Rng::with_seed(5);
    for key in ["b", "b,i", "d:desc", "raw,b"].repeat(3) {
        let disk = Disk::with([("in/a.parquet", save(EVERY_TYPE, &random_rows(300, &mut rng), &mut rng))]);
        let all = group(key, "count(), count(s), sum(n), mean(i), min(n), max(at), max(day)");
        let singly = output(job(&disk, &["spillfold.split.size=70"]).input("in"), Some(Format::Csv), &all);
        assert_eq!(text(&disk, Format::Csv, &all), String::from_utf8(singly.unwrap()).unwrap());
    }
}

#[test]
fn the_same_bytes_come_out_at_any_memory_and_threads() {
    let line = |n: usize| {
        format!("{n:07},{},{}\n", n % 50, "x".repeat(if n % 90_000 == 1 { 1_200_000 } else { n % 7 }))
    };
    let disk = Disk::with([("in/a.csv", "n,k,s\n".to_owned() + &(0..400_000).map(line).collect::<String>())]);
    let with = |settings: &[&str]| {
        output(job(&disk, settings).input("in"), Some(Format::Parquet), sort("n")).unwrap()
    };
    let file = with(&["spillfold.memory=48M", "spillfold.threads=1"]);
    assert_eq!(open(&file).metadata().num_row_groups(), 4);
    assert!(
        file == with(&["spillfold.memory=1G"])
            && file == with(&["spillfold.memory=256M", "spillfold.buffer.size=1M"])
    );
    let back = run(&Disk::with([("in/a.parquet", file)]), Format::Csv, sort("n")).unwrap();
    assert!(back == disk.text("in/a.csv").replace(",\n", ",\"\"\n").into_bytes());
}

#[test]
fn files_that_are_written_side_by_side_are_those_written_in_turn() {
    let line = |n: usize| {
        format!("{n},{},{}\n", n * n % 11, "x".repeat(if n % 70_000 == 1 { 1_200_000 } else { n % 40 }))
    };
    let disk = Disk::with([("in.csv", "n,k,s\n".to_owned() + &(0..300_000).map(line).collect::<String>())]);
    let with = |setting: &str| {
        let job = job(&disk, &["spillfold.memory=1G", setting]).input("in.csv").output(setting);
        let options = Options { to: Some(Format::Parquet), ..Options::default() };
        Split { key: names("k"), ..Split::default() }.run(job, &options).unwrap();
        disk.files(setting).unwrap().into_values().filter(|file| !file.is_empty()).collect::<Vec<_>>()
    };
    let files = with("spillfold.threads=1");
    assert_eq!((files.len(), files.iter().map(|file| load(file).len()).sum()), (6, 300_000));
    assert!(files == with("spillfold.threads=2") && files == with("spillfold.threads=5"));
}

/// The files of a split of the directory `in`, and its counts. With an order, rows are never in bundles.
fn split(job: Job<'_>, disk: &Disk, key: &str, sort_by: &[&str]) -> (Vec<Vec<u8>>, [u64; 3]) {
    let job = job.input("in").output("out").set(key::OVERWRITE, true);
    let options = Options { rejects: Some("rejects".into()), ..Options::default() };
    let summary =
        Split { key: names(key), sort_by: strings(sort_by), hive: false }.run(job, &options).unwrap();
    let files = disk.files("out").unwrap().into_values().collect();
    (files, [summary.records_out, summary.records_rejected, summary.map_output_records])
}

#[test]
fn bundles_give_the_files_that_their_rows_would() {
    let (mut rng, mut bundled) = (Rng::with_seed(11), 0);
    for key in ["b", "b,spelled:num", "n", "s", "raw:num", "d:desc"].repeat(2) {
        let mut all = random_rows(3000, &mut rng);
        let spelled =
            |rng: &mut Rng| if rng.u16(..2000) == 0 { "x" } else { ["7", "007", "8", "~"][rng.usize(..4)] };
        all.iter_mut().for_each(|row| row.extend([spelled(&mut rng).into(), "1".into()]));
        let fields = format!("{EVERY_TYPE} optional binary spelled (STRING); optional int32 one;");
        let disk = Disk::with([("in/a.parquet", save(&fields, &all, &mut rng))]);
        let (files, counts) = split(job(&disk, &[]), &disk, key, &["one"]);
        let strained =
            strained_job(&disk, &mut rng).set(key::SPLIT_SIZE, rng.choice([9000, 1 << 25]).unwrap());
        let (same_files, same_counts) = split(strained, &disk, key, &[]);
        assert!(files == same_files, "{key}");
        assert_eq!((counts[0] + counts[1], &counts[..2]), (3000, &same_counts[..2]));
        bundled += usize::from(same_counts[2] < counts[2] / 2);
    }
    assert!(bundled >= 3, "{bundled}");
}

#[test]
fn a_row_group_ends_inside_a_bundle_where_it_would_among_rows() {
    // The groups of one key end by their rows, and those of the other by their size.
    let row = |n: usize| {
        let (key, text) =
            if n.is_multiple_of(5) { ("wide", format!("{:0500}", n % 3)) } else { ("narrow", "~".into()) };
        vec![key.into(), text, n.to_string(), "1".into()]
    };
    let fields =
        "optional binary k (STRING); optional binary s (STRING); optional int64 n; optional int32 one;";
    let all: Rows = (0..180_000).map(row).collect();
    let disk = Disk::with([("in/a.parquet", save(fields, &all, &mut Rng::with_seed(2)))]);
    let (files, _) = split(job(&disk, &[]), &disk, "k", &["one"]);
    let groups =
        files.iter().filter(|file| !file.is_empty()).map(|file| open(file).metadata().num_row_groups());
    assert_eq!(groups.collect::<Vec<_>>(), [2, 2]);
    for memory in ["spillfold.memory=32M", "spillfold.memory=4G"] {
        let (same_files, [written, _, sent]) = split(job(&disk, &[memory]), &disk, "k", &[]);
        assert!(files == same_files && written == 180_000 && sent < 18_000, "{memory}: {sent}");
    }
}

#[test]
fn the_names_of_directories_are_columns_unless_the_file_has_them() {
    let file = |cells| {
        save("optional int32 n; optional binary kept (STRING);", &rows(cells), &mut Rng::with_seed(1))
    };
    let disk = Disk::with([
        ("in/year=2024/kept=%58/city=New%20York/a.parquet", file("1,X;2,X")),
        ("in/year=999/kept=y/city=__HIVE_DEFAULT_PARTITION__/a.parquet", file("3,y")),
    ]);
    let sorted = "n,kept,year,city\n3,y,999,\n1,X,2024,New York\n2,X,2024,New York\n";
    assert_eq!(text(&disk, Format::Csv, sort("year:num")), sorted);
    assert_eq!(text(&disk, Format::Csv, group("city", "count()")), "city,count()\nNew York,2\n,1\n");
}

#[test]
fn a_buffer_that_ends_nearly_full_leaves_room_for_the_writer() {
    for files in (200..500).step_by(30) {
        let file =
            |number| (format!("in/{number}.csv"), "k,s\n".to_owned() + &format!("{number},{:030000}\n", 1));
        let disk = Disk::with((0..files).map(file));
        let job = job(&disk, &["spillfold.memory=16M", "spillfold.threads=1"]).input("in");
        let sorted = output(job, Some(Format::Parquet), sort("k")).unwrap();
        assert_eq!(open(&sorted).metadata().file_metadata().num_rows(), files);
    }
}

#[test]
fn a_key_is_ordered_by_its_type_and_a_null_is_not_empty_text() {
    let disk = disk_with(
        "optional int32 n; optional binary s (STRING); optional double d;",
        "10,a,-0;9,,NaN;~,~,0;-1,~,-inf;9,,~",
    );
    assert_eq!(
        text(&disk, Format::Csv, sort("n")),
        "n,s,d\n-1,,-inf\n9,\"\",NaN\n9,\"\",\n10,a,-0.0\n,,0.0\n"
    );
    assert_eq!(
        text(&disk, Format::Lines, sort("d:desc,n")),
        "9\t\t\n9\t\tNaN\n10\ta\t-0.0\n\t\t0.0\n-1\t\t-inf\n"
    );
    let count = |job: Job<'_>, options: &Options| Count { key: names("s"), top: None }.run(job, options);
    assert_eq!(
        text(&disk, Format::JsonLines, count),
        "{\"s\":\"\",\"count\":2}\n{\"s\":\"a\",\"count\":1}\n{\"s\":null,\"count\":2}\n"
    );
    let top =
        |job: Job<'_>, options: &Options| Top { key: vec![], by: names("n"), count: 1 }.run(job, options);
    assert_eq!(text(&disk, Format::JsonLines, top), "{\"n\":-1,\"s\":null,\"d\":\"-inf\"}\n");
    let distinct = Distinct { key: names("d"), keep_order: true, ..Distinct::default() };
    let kept = run(&disk, Format::Parquet, |job, options| distinct.run(job, options)).unwrap();
    assert_eq!(load(&kept).iter().map(|row| &row[..2]).collect::<Vec<_>>(), ["10", "9,", "-1", "9,"]);
    assert_eq!(text(&disk, Format::Lines, |job, options| Words::default().run(job, options)), "a\t1\n");

    Split { key: names("s"), ..Split::default() }
        .run(job(&disk, &[]).input("in").output("out"), &Options::default())
        .unwrap();
    let files = disk.files("out").unwrap().into_iter().filter(|file| !file.0.ends_with("_SUCCESS"));
    let counts: Vec<String> = files
        .map(|(name, file)| format!("{} {}", name.rsplit('/').next().unwrap(), load(&file).len()))
        .collect();
    assert_eq!(counts, ["%.parquet 2", "%null.parquet 2", "a.parquet 1"]);
}

#[test]
fn aggregates_have_types_that_hold_them() {
    let fields = "optional int32 k; optional int64 n; optional fixed_len_byte_array(5) m (DECIMAL(10,2)); optional float f;
        optional int64 at (TIMESTAMP(NANOS,false)); optional int96 old;";
    let disk = disk_with(
        fields,
        "1,9223372036854775807,-150,0.1,1700000000000000001,5373484;1,9223372036854775806,25,0.2,~,~",
    );
    let all = group(
        "k",
        "sum(n) as a, median(n) as b, sum(m) as c, sum(f) as d, max(f) as e, max(at) as g, last(old) as h, concat(m) as i",
    );
    assert_eq!(
        text(&disk, Format::Lines, &all),
        "1\t18446744073709551613\t9223372036854775806.5\t-1.25\t0.3\t0.2\t2023-11-14 22:13:20.000000001\t9999-12-31 00:00:00.000000001\t-1.50,0.25\n"
    );
    let file = run(&disk, Format::Parquet, &all).unwrap();
    assert_eq!(
        schema(&file),
        "INT32 k; FIXED_LEN_BYTE_ARRAY (16) a (DECIMAL(38,0)); FIXED_LEN_BYTE_ARRAY (16) b (DECIMAL(38,1)); \
         FIXED_LEN_BYTE_ARRAY (16) c (DECIMAL(38,2)); DOUBLE d; FLOAT e; INT64 g (TIMESTAMP(NANOS,false)); INT96 h; BYTE_ARRAY i (STRING);"
    );
    assert_eq!(
        text(&Disk::with([("in/a.parquet", file)]), Format::Lines, sort("k")),
        text(&disk, Format::Lines, &all)
    );

    let disk = Disk::with([("in/a.csv", "k,n\n007,0.10\n007,1e40\n8,\n")]);
    let file = run(&disk, Format::Parquet, group("k", "count() as c, sum(n) as s, mean(n) as m")).unwrap();
    assert_eq!(schema(&file), "BYTE_ARRAY k (STRING); INT64 c; BYTE_ARRAY s (STRING); DOUBLE m;");
    assert_eq!(
        load(&file),
        [format!("\"007\",2,\"1{}.10\",5E39", "0".repeat(40)), "\"8\",1,null,null".into()]
    );
}

#[test]
fn keys_of_different_types_are_joined_by_value() {
    let mut rng = Rng::with_seed(2);
    let left = save(
        "optional int32 k; optional int64 at (TIMESTAMP(MILLIS,true));",
        &rows("7,1500;~,~;8,0"),
        &mut rng,
    );
    let right = save(
        "optional int64 k; optional int64 at (TIMESTAMP(MICROS,true));",
        &rows("7,1500000;5000000000,1"),
        &mut rng,
    );
    let disk = Disk::with([("l.parquet", left), ("r.parquet", right), ("r.csv", "k,s\n007,x\n9,\n".into())]);
    let join = |right: &str, key: &str, right_key: &str, to| {
        let join = Join { key: names(key), right_key: names(right_key), kind: JoinKind::Full, nulls: false };
        output(job(&disk, &[]), Some(to), |job, options| {
            join.run(job, "l.parquet".into(), right.into(), options)
        })
    };
    let both = join("r.parquet", "k,at", "k,at", Format::Parquet).unwrap();
    assert_eq!(schema(&both), "INT64 k; BYTE_ARRAY at (STRING);");
    assert_eq!(
        load(&both)[..3],
        [
            "7,\"1970-01-01 00:00:01.5+00:00\"",
            "8,\"1970-01-01 00:00:00+00:00\"",
            "5000000000,\"1970-01-01 00:00:00.000001+00:00\""
        ]
    );
    let mixed = join("r.csv", "k", "k", Format::Csv).unwrap();
    assert_eq!(
        mixed,
        b"k,at,s\n7,1970-01-01 00:00:01.5+00:00,x\n8,1970-01-01 00:00:00+00:00,\n9,,\n,\"\",\n"
    );
    assert_eq!(load(&join("r.csv", "k", "k", Format::Parquet).unwrap())[2], "\"9\",null,\"\"");
    assert_eq!(
        join("r.parquet", "k", "at", Format::Csv).unwrap_err().to_string(),
        "column \"k\" of l.parquet is int32, but column \"at\" of r.parquet is timestamp(us, UTC), so no keys would match; give them one type"
    );
}

#[test]
fn a_column_is_refused_by_name_and_only_if_it_is_needed() {
    let fields = "optional binary k (STRING); repeated int32 tags; optional int32 day (DATE);";
    let disk = disk_with(fields, "1,5,3;x,6,4");
    assert_eq!(text(&disk, Format::Csv, group("k", "max(day)")), "k,max(day)\n1,1970-01-04\nx,1970-01-05\n");
    for (found, expected) in [
        (
            text(&disk, Format::Csv, sort("k")),
            "in/a.parquet: column \"tags\" holds lists, which are not supported; drop or",
        ),
        (
            text(&disk, Format::Csv, group("k", "sum(day)")),
            "sum(day) takes numbers, but column \"day\" of in/a.parquet is date;",
        ),
        (
            text(&disk, Format::Csv, group("day", "sum(k)")),
            "in/a.parquet, row 2: \"x\" in column \"k\" is not a number;",
        ),
        (
            text(&disk, Format::Csv, group("days", "count()")),
            "in/a.parquet has no column \"days\". Did you mean \"day\"?",
        ),
    ] {
        assert!(found.starts_with(expected), "{found}");
    }
    let file = |fields| save(fields, &rows("1"), &mut Rng::with_seed(1));
    let disk = Disk::with([
        ("in/a.parquet", file("optional int32 k;")),
        ("in/b.parquet", file("optional float k;")),
    ]);
    assert_eq!(
        text(&disk, Format::Csv, sort("k")),
        "in/b.parquet: column \"k\" is float, but in the first input it is int32; give them one type"
    );
    let disk = Disk::with([("in/a.csv", b"k\n\xe9\n")]);
    assert!(
        text(&disk, Format::Parquet, sort("k")).starts_with("in/a.csv, line 2: \"\u{fffd}\" is not UTF-8")
    );
}

#[test]
fn a_job_reads_only_its_columns_and_gets_their_text() {
    let cells = |n: i32| {
        vec![(n % 2).to_string(), format!("{:x}", n.wrapping_mul(0x61c8_8647)).repeat(9), "~".into()]
    };
    let fields = "optional int32 day (DATE); optional binary noise; optional int32 none;";
    let file = save(fields, &(0..100_000).map(cells).collect::<Vec<_>>(), &mut Rng::with_seed(4));
    let (len, groups) = (file.len() as u64, open(&file).num_row_groups());
    let (disk, mut counts) = (Disk::with([("in.parquet", file)]), Vec::new());
    let table = || Table::new(Format::Parquet).columns(["none", "day"]);
    let counting = job(&disk, &[]).input("in.parquet").output(Destination::writer(&mut counts));
    let mapped = counting.map_as(table(), |row, out| {
        assert!(row.is_null(0) && !row.is_null(1));
        out.emit(row.cell(1), row.offset());
        Ok(())
    });
    mapped.fold(spillfold::fold::Sum).run().unwrap();
    assert_eq!(String::from_utf8(counts).unwrap(), "1970-01-01\t2499950000\n1970-01-02\t2500000000\n");

    let (job, table, reads) = (job(&disk, &[]), table(), Mutex::new(Vec::new()));
    let watch = |bytes| {
        reads.lock().unwrap().push(bytes);
        Ok(())
    };
    let file = job.list(&["in.parquet".into()]).unwrap().files().next().unwrap();
    let read_all = job.peek(|reading| {
        let (_, mut chunks) =
            Reading { watch: &watch, ..reading }.open(&table, &file, &Extent::Whole)?.unwrap();
        while chunks.next_chunk(&mut Bytes::new(), &mut || {})?.is_some() {}
        Ok(())
    });
    let reads = read_all.map(|()| reads.into_inner().unwrap()).unwrap();
    // The footer, and each of the two columns in each group.
    assert!(reads.len() <= 1 + 2 * groups && reads.iter().sum::<u64>() < len / 3, "{reads:?} of {len}");
}

#[test]
fn a_damaged_file_is_an_error_that_names_it() {
    let (mut rng, mut refused) = (Rng::with_seed(9), 0);
    for round in 0..3000 {
        let mut file = save(EVERY_TYPE, &random_rows(20, &mut rng), &mut rng);
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..file.len());
            match round % 8 {
                0 => file.truncate(at.max(1)),
                1 => file[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
                2 | 3 => file[at] ^= 1 << rng.u8(..8),
                _ => file[at] = rng.u8(..),
            }
        }
        let disk = Disk::with([("in/a.parquet", file)]);
        let outcome = match round % 3 {
            0 => run(&disk, Format::Csv, group("2,10", "sum(7), max(8), median(5)")),
            _ => run(&disk, [Format::Tsv, Format::Parquet][round % 3 - 1], |job, options| {
                Sort::default().run(job, options)
            }),
        };
        if let Err(error) = outcome {
            assert!(
                !matches!(error, Error::Panic { .. }) && error.to_string().contains("in/a.parquet"),
                "round {round}: {error}"
            );
            refused += 1;
        }
    }
    assert!(refused > 1000, "{refused}");
}

#[test]
fn a_change_to_a_page_that_we_wrote_is_found() {
    let mut file = run(&Disk::with([("in/a.csv", "k\nprecious\n")]), Format::Parquet, sort("k")).unwrap();
    let at = file.windows(8).position(|bytes| bytes == b"precious").unwrap();
    file[at] = b'g';
    assert_eq!(
        text(&Disk::with([("in/a.parquet", file)]), Format::Csv, sort("k")),
        "in/a.parquet: column \"k\" in row group 1 is damaged (a page fails its checksum); fetch or write the file again"
    );
}
