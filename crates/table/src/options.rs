//! How a table is read.

use std::path::Path;
use std::str::FromStr;

use spillfold_codec::Codec;

/// A format of records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Lines of text, which have cells only if a delimiter is given. Quotes are plain text.
    Lines,
    /// Cells between commas, or between the semicolons, tabs or bars that the file turns out to use.
    Csv,
    /// Cells between tabs, quoted as in CSV.
    Tsv,
    /// A JSON object on each line.
    JsonLines,
    /// Typed columns, of which only those that are needed are read. It takes the cargo feature `parquet`.
    Parquet,
}

impl Format {
    /// The format that the name of `path` calls for, before any compression suffix.
    pub fn of(path: &Path) -> Result<Option<Self>, String> {
        Self::refuse_archive(path)?;
        match &*plain_extension(path) {
            "csv" => Ok(Some(Self::Csv)),
            "tsv" | "tab" => Ok(Some(Self::Tsv)),
            "jsonl" | "ndjson" | "json" => Ok(Some(Self::JsonLines)),
            "parquet" if Codec::of(path).is_some() => Err(format!(
                "{} would be compressed twice, as Parquet compresses its own pages; name a plain .parquet file",
                path.display()
            )),
            "parquet" => Ok(Some(Self::Parquet)),
            other @ ("xlsx" | "xls" | "ods") => {
                Err(format!("{} is in the {other} format, which is not supported; use CSV", path.display()))
            }
            _ => Ok(None),
        }
    }

    /// Refuses a file whose name says that it holds other files, which no format can read or write.
    pub fn refuse_archive(path: &Path) -> Result<(), String> {
        if !matches!(&*plain_extension(path), "zip" | "7z" | "rar" | "tar" | "tgz") {
            return Ok(());
        }
        Err(format!(
            "{} names an archive, which is neither read nor written; use a plain file, a pipe, \
             or one that ends in .gz or .zst",
            path.display()
        ))
    }

    /// The usual end of a file's name, without the dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Lines => "txt",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::JsonLines => "jsonl",
            Self::Parquet => "parquet",
        }
    }

    pub(crate) fn is_delimited(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv)
    }

    /// Whether all rows have the same columns.
    pub(crate) fn is_tabular(self) -> bool {
        self.is_delimited() || self == Self::Parquet
    }
}

/// The extension of `path` before any compression suffix, in lower case.
fn plain_extension(path: &Path) -> String {
    let plain =
        if Codec::of(path).is_some() { Path::new(path.file_stem().unwrap_or_default()) } else { path };
    plain.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match &*name.to_ascii_lowercase() {
            "lines" => Ok(Self::Lines),
            "csv" => Ok(Self::Csv),
            "tsv" => Ok(Self::Tsv),
            "jsonl" | "ndjson" => Ok(Self::JsonLines),
            "parquet" => Ok(Self::Parquet),
            _ => Err("choose lines, csv, tsv, jsonl or parquet"),
        }
    }
}

/// How a table is read. The default suits files as spreadsheets and databases save them.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// The format, if the file's name does not say.
    pub format: Option<Format>,
    /// What stands between cells, if it is not to be found from the first rows.
    pub delimiter: Option<u8>,
    /// Whether the first row names the columns. By default it does in CSV and TSV.
    pub header: Option<bool>,
    /// How many lines stand above the table in each file.
    pub skip_rows: usize,
    /// The text encoding, such as `latin1`. By default bytes are kept, and UTF-16 is known by its mark.
    pub encoding: Option<String>,
    /// Whether numbers have a comma where English has a point.
    pub decimal_comma: bool,
    /// What separates groups of three digits in numbers.
    pub thousands: Option<char>,
    /// Texts that mean "no value" where a number is needed, such as `NA`.
    pub missing: Vec<String>,
    /// Whether quotes are plain text.
    pub no_quotes: bool,
    /// Whether rows may have fewer cells than the header, which are then empty, or more.
    pub ragged: bool,
}
