//! Tables are read whole and unchanged, at any split size and however they were saved.

use std::sync::Mutex;

use fastrand::Rng;
use serde::Deserialize;
use spillfold::table::commands::{Group, Options, Sort};
use spillfold::table::{Format, ReadOptions, Row, Table};
use spillfold::{Codec, Destination, Emitter, Mapper, TaskResult, key};
use spillfold_tests::{Disk, job};

type Cells = Vec<Vec<u8>>;
type Rows = Vec<Cells>;

struct Collector<'a, const BY_SPLIT: bool>(&'a Mutex<Vec<(u64, Cells)>>);

impl<const BY_SPLIT: bool> Mapper<Table> for Collector<'_, BY_SPLIT> {
    type Key = ();
    type Value = ();
    const SEES_SPLITS: bool = BY_SPLIT;

    fn map(&mut self, row: Row, _: &mut Emitter<(), ()>) -> TaskResult {
        self.0.lock().unwrap().push((row.offset(), row.cells().map(Vec::from).collect()));
        Ok(())
    }
}

fn read<const BY_SPLIT: bool>(csv: &[u8], split_size: usize) -> Rows {
    let options = ReadOptions { header: Some(false), delimiter: Some(b','), ..ReadOptions::default() };
    let (rows, disk) = (Mutex::default(), Disk::with([("in", csv)]));
    let input = spillfold::Input::new(["in"]).format(Table::with_options(Format::Csv, options).unwrap());
    let job = job(&disk, &[]).set(key::SPLIT_SIZE, split_size).output("out");
    job.map_inputs([input.map_with(|| Collector::<BY_SPLIT>(&rows))]).run().unwrap();
    let mut rows = rows.into_inner().unwrap();
    rows.sort();
    rows.into_iter().map(|(_, cells)| cells).collect()
}

#[test]
fn csv_is_read_as_the_csv_crate_reads_it_at_every_split_size() {
    let mut rng = Rng::with_seed(13);
    let cells = [
        "",
        "a",
        "12\" pipe",
        "\"\"",
        "\"a,b\"",
        "\"line\nbreak\"",
        "\"\r\n\"",
        "\"say \"\"\"\"hi\"\"\"",
        "\",\n\"\"\"",
        " \"x",
    ];
    for round in 0..24 {
        let (ends, cells) = (
            &["\n", "\r\n", "\r", "\n\n"][round % 2..][..1 + round % 3],
            &cells[..if round % 4 == 0 { 2 } else { cells.len() }],
        );
        let rows = if round < 20 { 6 } else { 3000 };
        let mut csv: String = (0..rows)
            .map(|row| {
                format!(
                    "{},{row},{}{}",
                    rng.choice(cells).unwrap(),
                    rng.choice(cells).unwrap(),
                    rng.choice(ends).unwrap()
                )
            })
            .collect();
        csv += rng.choice(["", "z,z,", "z,z,\"z\""]).unwrap();
        let mut reference = csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_bytes());
        let expected: Rows =
            reference.byte_records().map(|row| row.unwrap().iter().map(Vec::from).collect()).collect();
        for size in if rows < 10 { (1..=csv.len()).collect() } else { vec![500, 9000, 1 << 20] } {
            assert!(read::<false>(csv.as_bytes(), size) == expected, "{csv:?} in pieces of {size}");
            assert!(read::<true>(csv.as_bytes(), size) == expected, "{csv:?} in splits of {size}");
        }
    }
}

#[test]
fn a_job_gets_cells_by_name_or_a_serde_type() {
    #[derive(Deserialize)]
    struct Order {
        id: u32,
        note: Option<String>,
    }
    let disk = Disk::with([
        ("in.csv", "note;id\n\"a;b\";2\n;1\n"),
        ("in.jsonl", "{\"id\":2,\"note\":\"a\\u003bb\"}\n{\"id\":1}\n"),
    ]);
    for (path, table) in
        [("in.csv", Table::new(Format::Csv)), ("in.jsonl", Table::new(Format::JsonLines).columns(["note"]))]
    {
        let mut out = Vec::new();
        let mapped =
            job(&disk, &[]).input(path).output(Destination::writer(&mut out)).map_as(table, |row, out| {
                let order: Order = row.deserialize()?;
                assert_eq!(row.get("Note"), Some(order.note.as_deref().unwrap_or("").as_bytes()));
                out.emit(order.id, order.note.unwrap_or("none".into()));
                Ok(())
            });
        mapped.run().unwrap();
        assert_eq!(out, b"1\tnone\n2\ta;b\n");
    }
}

const CLEAN: &str = "city,amount\nZürich,1.5\nOslo,2\nZürich,1000\n";
const TOTALS: &str = "Oslo\t2\nZürich\t1001.5\n";

/// The totals by city without the header, or the error.
fn totals(files: &[(&str, &[u8])], read: ReadOptions) -> String {
    let (disk, mut out) = (Disk::with(files.iter().copied()), Vec::new());
    let job = files
        .iter()
        .fold(job(&disk, &["spillfold.memory=16M"]), |job, (name, _)| job.input(name))
        .output(Destination::writer(&mut out));
    let group = Group { key: vec!["city".into()], aggregates: vec!["sum(amount)".into()] };
    match group.run(job, &Options { read, to: Some(Format::Tsv), ..Options::default() }) {
        Ok(_) => String::from_utf8(out).unwrap().split_once('\n').unwrap().1.into(),
        Err(error) => error.to_string(),
    }
}

fn totals_of(csv: impl AsRef<[u8]>) -> String {
    totals(&[("a.csv", csv.as_ref())], ReadOptions::default())
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    assert_eq!(totals_of(utf16(&CLEAN.replace(',', "\t"), u16::to_le_bytes)), TOTALS);
    assert_eq!(totals_of(utf16(CLEAN, u16::to_be_bytes)), TOTALS);
    for variant in [
        format!("\u{feff}{CLEAN}"),
        format!("sep=;\r\n{}", CLEAN.replace(',', ";")),
        format!("\n,\n{}  \n,\n", CLEAN.replace('\n', "\n\n")),
        format!("\"{}", CLEAN.replace(',', "\",\"").replace('\n', "\"\n\""))
            .strip_suffix("\n\"")
            .unwrap()
            .into(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', ", ").replace("1.5", "\"1.5\""),
        "amount, city\n1.5,\"Zürich\"\n2, Oslo\n1000, Zürich\n".into(),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace("2\n", " 2 ,\n"),
        CLEAN.replace("city,amount", "CITY, Amount "),
    ] {
        assert_eq!(totals_of(&variant), TOTALS, "{variant:?}");
    }
    let files: [(&str, &[u8]); 3] = [
        ("a.csv", b""),
        ("b.csv", "city,amount\nZürich,1.5\n".as_bytes()),
        ("c.tsv", "Amount\tCity\n2\tOslo\n1000\tZürich".as_bytes()),
    ];
    assert_eq!(totals(&files, ReadOptions::default()), TOTALS);
}

#[test]
fn an_ambiguous_file_names_its_line_and_the_option_that_reads_it() {
    let usual = ReadOptions::default;
    let cases = [
        (format!("Sales\n\n{CLEAN}"), "line 1", "--skip-rows 2", ReadOptions { skip_rows: 2, ..usual() }),
        (format!("Sales,\n{CLEAN}"), "line 1", "--skip-rows 1", ReadOptions { skip_rows: 1, ..usual() }),
        (
            CLEAN.replace("1000", "\"1,000\""),
            "line 4",
            "--thousands \",\"",
            ReadOptions { thousands: Some(','), ..usual() },
        ),
        (
            CLEAN.replace(',', ";").replace('.', ","),
            "line 2",
            "--decimal-comma",
            ReadOptions { decimal_comma: true, ..usual() },
        ),
        (format!("{CLEAN}Oslo\n"), "line 5", "--ragged", ReadOptions { ragged: true, ..usual() }),
        (
            format!("{CLEAN}Oslo,NA\n"),
            "line 5",
            "--missing",
            ReadOptions { missing: vec!["NA".into()], ..usual() },
        ),
        (
            CLEAN.replace('\n', ",\"a\"b\n"),
            "line 1",
            "--no-quotes",
            ReadOptions { no_quotes: true, ..usual() },
        ),
        (
            CLEAN.replace('\n', ",a;b\n"),
            "line 1",
            "--delimiter",
            ReadOptions { delimiter: Some(b','), ..usual() },
        ),
    ];
    for (csv, line, option, read) in cases {
        let message = totals_of(&csv);
        assert!(
            message.starts_with(&format!("a.csv, {line}: ")) && message.contains(option),
            "{csv:?}: {message}"
        );
        assert_eq!(totals(&[("a.csv", csv.as_bytes())], read).replace(',', "."), TOTALS, "{csv:?}");
    }
    let comma = ReadOptions { decimal_comma: true, header: Some(true), ..usual() };
    assert_eq!(totals(&[("a.csv", b"city;amount;a,b\nOslo;1,5;\n")], comma), "Oslo\t1,5\n");
    assert!(totals_of("city,amuont\n").contains("has no column \"amount\". Did you mean \"amuont\"?"));
    assert!(
        totals(&[("a.jsonl", b"{\"city\":1,\"sum\":2}\n")], usual()).contains("has no column \"amount\"")
    );
    assert!(
        totals(&[("a.csv", CLEAN.as_bytes()), ("b.csv", b"city,cost\n")], usual())
            .starts_with("b.csv: it has no single column \"amount\"")
    );
}

#[test]
fn an_unclosed_quote_is_refused_at_the_limit_with_its_line() {
    let message =
        totals_of(format!("{CLEAN}{}\"Oslo,1\n{}", "Bern,1\n".repeat(20_000), "Bern,1\n".repeat(200_000)));
    assert!(
        message.starts_with("a.csv, line 20005: a record is larger than the limit of 512KiB")
            && message.contains("never closed"),
        "{message}"
    );
}

#[test]
fn compressed_input_is_read_to_its_end_or_refused() {
    let mut file = Vec::new();
    CLEAN.as_bytes().chunks(7).for_each(|part| Codec::Gzip.compress(part, &mut file).unwrap());
    assert_eq!(totals(&[("a.csv.gz", &file)], ReadOptions::default()), TOTALS);
    let message = totals(&[("a.csv.gz", &file[..file.len() - 3])], ReadOptions::default());
    assert!(message.starts_with("cannot read a.csv.gz") && message.contains("cut short"), "{message}");
}

#[test]
fn rejects_are_saved_in_order_and_every_record_is_counted() {
    let rows: String = (0..600)
        .map(|row| if row % 200 == 50 { format!("x{row},\"b\n\"\n") } else { format!("{row},a\n") })
        .collect();
    let disk = Disk::with([("a.csv", format!("n,text\n{rows}1,2,3\n"))]);
    let job = job(&disk, &["spillfold.split.size=64"]).input("a.csv").output(Destination::file("out.csv"));
    let summary = Sort { key: vec!["n:num".into()], ..Sort::default() }
        .run(job, &Options { rejects: Some("bad.csv".into()), ..Options::default() })
        .unwrap();
    assert_eq!((summary.records_in, summary.records_out, summary.records_rejected), (601, 597, 4));
    let saved = disk.text("bad.csv");
    let read = |row: csv::StringRecord| format!("{} {} {}", &row[0], &row[1], &row[4]);
    let saved: Vec<String> =
        csv::Reader::from_reader(saved.as_bytes()).records().map(|row| read(row.unwrap())).collect();
    assert_eq!(
        saved,
        ["a.csv 52 x50,\"b\n\"", "a.csv 253 x250,\"b\n\"", "a.csv 454 x450,\"b\n\"", "a.csv 605 1,2,3"]
    );
}
