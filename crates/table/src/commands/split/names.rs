//! The names of the files of `split`.

use std::fmt::Write;

use spillfold_error::{BadRecord, TaskResult};

use crate::Row;
use crate::key::{Part, RowKey};

/// A name is broken into directories of this length, which leaves room for its ending.
const LONGEST_NAME: usize = 180;
/// Escaped, a key this long still leaves room for the output directory in a path of 4096 bytes.
const LONGEST_KEY: usize = 1000;

/// Refuses a row whose key is too long for a name.
#[inline]
pub(super) fn check_key(parts: &[Part], row: &Row<'_>) -> TaskResult {
    if parts.iter().map(|part| row.cell(part.column).len() + 1).sum::<usize>() <= LONGEST_KEY {
        return Ok(());
    }
    Err(BadRecord(format!("its key is too long for a file's name, which takes {LONGEST_KEY} bytes")).into())
}

/// Turns keys into paths that stay inside the directory, differ even if case is ignored, are never
/// hidden, and can be read back.
pub(super) struct Names<'a> {
    pub key: &'a RowKey,
    /// The names of the key's columns, for Hive's layout.
    pub columns: Option<Vec<Vec<u8>>>,
    pub extension: String,
}

impl Names<'_> {
    pub fn path(&self, key: &[u8]) -> String {
        let mut names = vec![String::new()];
        for (index, (value, part)) in self.key.texts(key).iter().zip(&self.key.parts).enumerate() {
            let text = value.as_deref().unwrap_or_default();
            let name = names.last_mut().expect("there is one");
            match &self.columns {
                Some(columns) => {
                    escape(&columns[index], true, name);
                    name.push('=');
                    // Readers take the value from the directory's name, so nothing can be added to tell cases apart.
                    if value.is_none() || text.is_empty() && part.typed.is_none() {
                        name.push_str("__HIVE_DEFAULT_PARTITION__")
                    } else {
                        escape(text, false, name)
                    }
                    names.push(String::new());
                }
                None => {
                    name.extend((index > 0).then_some(','));
                    match value {
                        None => name.push_str("%null"),
                        _ if text.is_empty() => name.push('%'),
                        _ => escape(text, true, name),
                    }
                }
            }
        }
        let last = names.len() - 1;
        names[last] =
            if self.columns.is_some() { "part-00000".into() } else { with_capitals_noted(&names[last]) };
        names.iter().map(|name| broken_up(name)).collect::<Vec<_>>().join("/") + &self.extension
    }
}

/// Percent-encodes all but letters, digits, Chinese characters, `-`, and `_` and `.` after the start.
fn escape(text: &[u8], keeps_capitals: bool, name: &mut String) {
    let start = name.len();
    for chunk in text.utf8_chunks() {
        for char in chunk.valid().chars() {
            match char {
                'a'..='z' | '0'..='9' | '-' | '\u{4e00}'..='\u{9fff}' => name.push(char),
                'A'..='Z' if keeps_capitals => name.push(char),
                '_' | '.' if name.len() > start => name.push(char),
                _ => percent(char.encode_utf8(&mut [0; 4]).as_bytes(), name),
            }
        }
        percent(chunk.invalid(), name);
    }
}

fn percent(bytes: &[u8], name: &mut String) {
    bytes.iter().for_each(|byte| _ = write!(name, "%{byte:02x}"));
}

/// Adds `~` and a hexadecimal digit for each four letters, with a bit for each capital: `Us~1`, `US~3`.
fn with_capitals_noted(name: &str) -> String {
    let letters: Vec<u8> = name.bytes().filter(u8::is_ascii_alphabetic).collect();
    let digit = |four: &[u8]| {
        four.iter().rev().fold(0, |bits, letter| bits << 1 | u32::from(letter.is_ascii_uppercase()))
    };
    let capitals: String = letters.chunks(4).filter_map(|four| char::from_digit(digit(four), 16)).collect();
    match capitals.trim_end_matches('0') {
        "" => name.into(),
        capitals => format!("{name}~{capitals}"),
    }
}

/// Breaks a long name into directories. A `+` on both sides of each break keeps every part visible and unlike any other name.
fn broken_up(mut name: &str) -> String {
    let mut path = String::new();
    while name.len() > LONGEST_NAME {
        let (part, rest) = name.split_at(name.floor_char_boundary(LONGEST_NAME));
        (path, name) = (path + part + "+/+", rest);
    }
    path + name
}
