//! Finding the columns that a user names.

use std::collections::HashMap;

use spillfold_error::{Error, quoted};

/// How many columns an error lists.
const LISTED: usize = 12;

fn plain(name: &[u8]) -> String {
    String::from_utf8_lossy(name).trim().to_lowercase()
}

/// The columns called exactly `name`, or failing that, called so but for letter case and outer spaces.
pub(crate) fn matches(names: &[Vec<u8>], name: &[u8]) -> Vec<usize> {
    let those = |test: &dyn Fn(&[u8]) -> bool| {
        (0..names.len()).filter(|column| test(&names[*column])).collect::<Vec<_>>()
    };
    let exact = those(&|other| other == name);
    if !exact.is_empty() {
        return exact;
    }
    let name = plain(name);
    those(&|other| plain(other) == name)
}

/// The one column that `name` matches.
pub(crate) fn find(names: &[Vec<u8>], name: &[u8]) -> Option<usize> {
    let found = matches(names, name);
    found.first().copied().filter(|_| found.len() == 1)
}

/// Answers as [`find`] does, for when there are very many questions.
pub(crate) struct Index<'a> {
    /// `None` where several columns have the name.
    exact: HashMap<&'a [u8], Option<usize>>,
    plain: HashMap<String, Option<usize>>,
}

impl<'a> Index<'a> {
    pub fn new(names: &'a [Vec<u8>]) -> Self {
        let mut index = Self { exact: HashMap::new(), plain: HashMap::new() };
        for (column, name) in names.iter().enumerate() {
            index.exact.entry(name).and_modify(|only| *only = None).or_insert(Some(column));
            index.plain.entry(plain(name)).and_modify(|only| *only = None).or_insert(Some(column));
        }
        index
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        *self.exact.get(name).or_else(|| self.plain.get(&plain(name)))?
    }
}

/// Where `item` is in `list`, to which it is added if it is new.
pub(crate) fn index_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// The error for a column that `input` does not have.
pub(crate) fn unknown(input: &str, names: &[Vec<u8>], name: &[u8]) -> Error {
    let likeness = |other: &Vec<u8>| strsim::jaro_winkler(&plain(name), &plain(other));
    let nearest =
        names.iter().filter(|other| likeness(other) > 0.8).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let goes_on = |mark: u8| {
        names
            .iter()
            .any(|known| name.strip_prefix(&known[..]).is_some_and(|rest| rest.first() == Some(&mark)))
    };
    let suggestion = match nearest {
        _ if goes_on(b':') => " Only :num and :desc may follow a column.".into(),
        _ if goes_on(b'.') => " Check the path after the first dot.".into(),
        Some(near) => format!(" Did you mean {}?", quoted(near)),
        None => String::new(),
    };
    let mut listed: Vec<String> = names.iter().take(LISTED).map(|name| quoted(name)).collect();
    listed.extend((names.len() > LISTED).then(|| format!("and {} more", names.len() - LISTED)));
    let advice = if names.iter().any(Vec::is_empty) {
        "; if the header is further down, give --skip-rows"
    } else if names.iter().any(|name| str::from_utf8(name).is_err()) {
        "; those are not UTF-8, so give --encoding, such as latin1"
    } else if !names.is_empty()
        && names.iter().zip(1..).all(|(name, number)| *name == *number.to_string().as_bytes())
    {
        "; if its first row names them, give --header"
    } else {
        ""
    };
    Error::Usage(format!(
        "{input} has no column {}.{suggestion} It has {}{advice}",
        quoted(name),
        listed.join(", ")
    ))
}
