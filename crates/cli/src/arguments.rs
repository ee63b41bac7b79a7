//! The command line.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Parser, Subcommand, ValueEnum, ValueHint};
use spillfold::table::Format;

const KEY_HELP: &str = "A column's name or its number from 1; add :num to compare as numbers and :desc to reverse. Repeat it, or use commas";

/// Sorts, dedupes, groups, joins and splits files of any size within a fixed amount of memory.
#[derive(Parser)]
#[command(
    name = "spillfold",
    version,
    max_term_width = 100,
    after_help = "Each command has its own --help, with an example."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub reading: Reading,
    #[command(flatten)]
    pub resources: Resources,
}

#[derive(Args)]
pub struct Inputs {
    /// Files, directories or globs, also at s3:// and hdfs://; - or nothing reads standard input. .gz, .zst, .bz2, .xz and .lz4 are decoded
    #[arg(value_name = "IN")]
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Key {
    #[arg(short = 'k', long = "key", value_name = "COL", value_hint = ValueHint::Other, help = KEY_HELP)]
    pub columns: Vec<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Counts the words between ASCII whitespace
    #[command(after_help = "Example:\n  spillfold words river.txt --top 10")]
    Words {
        #[command(flatten)]
        inputs: Inputs,
        /// Only the N most frequent, most frequent first
        #[arg(long, value_name = "N")]
        top: Option<u64>,
    },
    /// Sorts by the whole record or by columns; equal keys keep their order
    #[command(after_help = "Example:\n  spillfold sort orders.csv -k country,amount:num:desc -o sorted.csv")]
    Sort {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        key: Key,
        /// Reverses the order of keys
        #[arg(short, long)]
        reverse: bool,
        /// Keeps only the first record of each key
        #[arg(short, long)]
        unique: bool,
        /// Writes nothing, and fails at the first record that is out of order
        #[arg(short, long)]
        check: bool,
    },
    /// Keeps one record for each value of the record or of columns
    #[command(after_help = "Example:\n  spillfold distinct orders.csv -k customer --keep last")]
    Distinct {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        key: Key,
        /// Which record of a key stays
        #[arg(long, value_enum, default_value = "first")]
        keep: Keep,
        /// Writes in input order rather than key order
        #[arg(long)]
        keep_order: bool,
    },
    /// Counts each value of the record or of columns
    #[command(after_help = "Example:\n  spillfold count orders.csv -k product --top 3")]
    Count {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        key: Key,
        /// Only the N most frequent, most frequent first
        #[arg(long, value_name = "N")]
        top: Option<u64>,
    },
    /// Computes exact aggregates for each key, or for the whole input
    #[command(
        after_help = "Example:\n  spillfold group orders.csv -k country -a 'count(), sum(amount) as total'"
    )]
    Group {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        key: Key,
        /// A list of count(), count(COL), sum, min, max, mean, stddev, median, quantile(COL, Q),
        /// distinct_count, first, last and concat(COL, SEP), each perhaps with `as NAME`
        #[arg(short, long = "aggregate", value_name = "AGGS", value_hint = ValueHint::Other, required = true)]
        aggregates: Vec<String>,
    },
    /// Writes the first rows of each group in some order
    #[command(after_help = "Example:\n  spillfold top orders.csv -k country --by amount:num:desc -n 2")]
    Top {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        key: Key,
        /// The columns that order a group, written as for -k
        #[arg(long, value_name = "COL", value_hint = ValueHint::Other, required = true)]
        by: Vec<String>,
        /// How many rows of each group
        #[arg(short = 'n', long = "rows", value_name = "N", default_value_t = 10)]
        count: u64,
    },
    /// Joins two tables, in key order
    #[command(
        after_help = "Example:\n  spillfold join orders.csv customers.csv -k customer --right-key id --left"
    )]
    Join {
        /// The table whose columns come first
        #[arg(value_name = "LEFT")]
        left_input: PathBuf,
        /// The table whose columns follow, without its key
        #[arg(value_name = "RIGHT")]
        right_input: PathBuf,
        #[command(flatten)]
        key: Key,
        /// The right table's key, if it is not -k
        #[arg(long, value_name = "COL", value_hint = ValueHint::Other)]
        right_key: Vec<String>,
        #[command(flatten)]
        kind: JoinKind,
        /// Lets empty keys match each other
        #[arg(long)]
        nulls: bool,
    },
    /// Writes one file for each key into the directory -o
    #[command(override_usage = "spillfold split [OPTIONS] -k <COL> -o <DIR> [IN]...")]
    #[command(after_help = "Example:\n  spillfold split orders.csv -k country -o by-country")]
    Split {
        #[command(flatten)]
        inputs: Inputs,
        #[command(flatten)]
        key: Key,
        /// Orders each file by these columns rather than as in the input
        #[arg(long, value_name = "COL", value_hint = ValueHint::Other)]
        sort_by: Vec<String>,
        /// Names files COLUMN=VALUE/part-00000.csv, as Hive, Spark and DuckDB read them
        #[arg(long)]
        hive: bool,
    },
    /// Runs a Hadoop Streaming job, with the flags of `mapred streaming`
    Streaming,
    /// Writes a script that completes commands and options in a shell
    #[command(after_help = "Example:\n  source <(spillfold completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Writes the manual page
    #[command(after_help = "Example:\n  spillfold man | man -l -")]
    Man,
}

impl Command {
    pub fn inputs(&self) -> Vec<&PathBuf> {
        match self {
            Self::Words { inputs, .. }
            | Self::Sort { inputs, .. }
            | Self::Distinct { inputs, .. }
            | Self::Count { inputs, .. }
            | Self::Group { inputs, .. }
            | Self::Top { inputs, .. }
            | Self::Split { inputs, .. } => inputs.paths.iter().collect(),
            Self::Join { left_input, right_input, .. } => vec![left_input, right_input],
            Self::Streaming | Self::Completions { .. } | Self::Man => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Keep {
    First,
    Last,
}

#[derive(Args)]
#[group(multiple = false)]
pub struct JoinKind {
    /// Also writes left rows without a match
    #[arg(long)]
    pub left: bool,
    /// Also writes right rows without a match
    #[arg(long)]
    pub right: bool,
    /// Also writes all rows without a match
    #[arg(long)]
    pub full: bool,
    /// Writes only the left rows that have a match
    #[arg(long)]
    pub semi: bool,
    /// Writes only the left rows that have no match
    #[arg(long)]
    pub anti: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Where the result goes; it appears whole or not at all. A compression suffix compresses [default: standard output]
    #[arg(short = 'o', long = "output", value_name = "PATH", global = true)]
    pub path: Option<PathBuf>,
    /// The result's format [default: from the name of -o, else as the input]
    #[arg(long, value_name = "FORMAT", value_parser = format(), ignore_case = true, global = true)]
    pub to: Option<Format>,
    /// Replaces an output directory that holds an earlier result
    #[arg(long, global = true)]
    pub overwrite: bool,
    /// Goes on past bad records, and saves each with its file, position and cause
    #[arg(long, value_name = "FILE", global = true)]
    pub rejects: Option<PathBuf>,
    /// Saves the job's counters as JSON
    #[arg(long, value_name = "FILE", global = true)]
    pub stats: Option<PathBuf>,
    /// Saves a page that shows where the time and memory went, the heaviest keys, and advice
    #[arg(long, value_name = "FILE", global = true)]
    pub report: Option<PathBuf>,
    /// Shows no progress or summary
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// The input's format [default: from its name, else lines]
    #[arg(long, value_name = "FORMAT", value_parser = format(), ignore_case = true, global = true)]
    pub format: Option<Format>,
    /// What separates cells: one character, or `tab` [default: found from a CSV file's first rows]
    #[arg(short, long, value_name = "C", value_parser = delimiter, global = true)]
    pub delimiter: Option<u8>,
    /// The first row names the columns [default for CSV and TSV]
    #[arg(long, global = true, conflicts_with = "no_header")]
    pub header: bool,
    /// The first row is data, and no header is written
    #[arg(long, global = true)]
    pub no_header: bool,
    /// Skips N lines above the table in each file
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true, global = true)]
    pub skip_rows: usize,
    /// Converts from this encoding, such as latin1 [default: bytes are kept; UTF-16 is known by its mark]
    #[arg(long, value_name = "E", global = true)]
    pub encoding: Option<String>,
    /// Numbers are written 1,5
    #[arg(long, global = true)]
    pub decimal_comma: bool,
    /// Numbers may have this between groups of digits
    #[arg(long, value_name = "C", global = true)]
    pub thousands: Option<char>,
    /// Numbers and aggregates take this text, such as NA, for an empty cell
    #[arg(long, value_name = "TEXT", global = true, allow_hyphen_values = true)]
    pub missing: Vec<String>,
    /// Quotes are plain text
    #[arg(long, global = true)]
    pub no_quotes: bool,
    /// Rows may have fewer or more cells than the header
    #[arg(long, global = true)]
    pub ragged: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Resources")]
pub struct Resources {
    /// Peak memory of the whole process, from 16M [default: a quarter of what it may use]
    #[arg(long, value_name = "SIZE", global = true)]
    pub memory: Option<String>,
    /// The most threads [default: the cores that it may use]
    #[arg(short = 'j', long, value_name = "N", global = true)]
    pub threads: Option<String>,
    /// Where to spill [default: TMPDIR, else /var/tmp]
    #[arg(short = 'T', long, value_name = "DIR", global = true)]
    pub temp_dir: Option<String>,
    /// Keeps finished work here, so that after a failure the same command carries on
    #[arg(long, value_name = "DIR", global = true)]
    pub checkpoint: Option<String>,
    /// Where tasks run: local, or spark through spark-submit [default: local]
    #[arg(long, value_name = "NAME", global = true)]
    pub engine: Option<String>,
    /// The Spark cluster, such as yarn or spark://HOST:7077 [default: Spark's own setting]
    #[arg(long, value_name = "URL", global = true)]
    pub master: Option<String>,
    /// Sets job configuration
    #[arg(short = 'D', value_name = "KEY=VALUE", global = true)]
    pub definitions: Vec<String>,
}

/// The arguments that say what the result is, rather than where it goes or how it is made.
pub fn purpose(matches: &ArgMatches) -> String {
    let (name, matches) = matches.subcommand().expect("a command is required");
    let aside = Resources::augment_args(Output::augment_args(clap::Command::new("")));
    let counts = |id: &&str| {
        matches.value_source(id) == Some(ValueSource::CommandLine)
            && !aside.get_arguments().any(|argument| argument.get_id() == id)
            && id.starts_with(char::is_lowercase)
    };
    let ids: BTreeSet<&str> = matches.ids().map(|id| id.as_str()).filter(counts).collect();
    let shown = ids
        .iter()
        .map(|id| format!(" {id}={:?}", matches.get_raw(id).into_iter().flatten().collect::<Vec<_>>()));
    [name.into()].into_iter().chain(shown).collect()
}

fn format() -> impl TypedValueParser<Value = Format> {
    let [lines, csv, tsv, jsonl, parquet] =
        ["lines", "csv", "tsv", "jsonl", "parquet"].map(PossibleValue::new);
    PossibleValuesParser::new([lines, csv, tsv, jsonl.alias("ndjson"), parquet]).try_map(|name| name.parse())
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] => Ok(*byte),
        _ => Err("give one ASCII character, or `tab`"),
    }
}
