//! Reading a list of aggregates, such as `count(), quantile(delay, 0.9) as slow`.

use spillfold_error::{Error, Result};

use crate::ReadOptions;
use crate::decimal::Decimal;

const FUNCTIONS: &str = "count(), count(COL), sum, min, max, mean, stddev, median, quantile(COL, Q), distinct_count, first, last and concat(COL, SEP)";

/// One column of the result.
#[derive(Clone, Debug)]
pub(super) struct Aggregate {
    pub function: Function,
    /// Empty only for [`Function::Rows`].
    pub column: String,
    pub name: String,
}

#[derive(Clone, Debug)]
pub(super) enum Function {
    Rows,
    Count,
    Sum,
    Min,
    Max,
    Mean,
    Stddev,
    Quantile(Decimal),
    DistinctCount,
    First,
    Last,
    Concat(Vec<u8>),
}

impl Function {
    pub fn is_numeric(&self) -> bool {
        matches!(self, Self::Sum | Self::Min | Self::Max | Self::Mean | Self::Stddev | Self::Quantile(_))
    }
}

pub(super) fn aggregates(lists: &[String]) -> Result<Vec<Aggregate>> {
    let written = lists.iter().flat_map(|list| split_outside(list, ',')).map(str::trim);
    let read = |text: &str| {
        aggregate(text)
            .map_err(|problem| Error::Usage(format!("cannot read the aggregate {text:?}: {problem}")))
    };
    let aggregates: Vec<Aggregate> = written.map(read).collect::<Result<_>>()?;
    if aggregates.is_empty() {
        Err(Error::Usage(format!("name an aggregate with -a: {FUNCTIONS}")))
    } else {
        Ok(aggregates)
    }
}

/// Splits at each `separator` outside brackets and quotes. A quote opens only at the start of a word.
fn split_outside(text: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start, mut depth, mut quote, mut before) = (Vec::new(), 0, 0, None, ' ');
    for (at, char) in text.char_indices() {
        match char {
            _ if quote.is_some() => quote = quote.filter(|open| *open != char),
            '\'' | '"' if matches!(before, ' ' | '(' | ',') => quote = Some(char),
            _ if char == separator && depth == 0 => {
                parts.push(&text[std::mem::replace(&mut start, at + 1)..at])
            }
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
        before = char;
    }
    parts.push(&text[start..]);
    parts
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['\'', '"'].iter().find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(text)
}

fn aggregate(text: &str) -> Result<Aggregate, String> {
    let (function, rest) =
        text.split_once('(').ok_or_else(|| format!("write it as FUNCTION(COL); there are {FUNCTIONS}"))?;
    let [inside, _, ..] = split_outside(rest, ')')[..] else {
        return Err("a bracket or a quote is not closed".into());
    };
    let name = match rest[inside.len() + 1..].trim() {
        "" => text,
        alias => alias
            .split_once(' ')
            .filter(|(word, _)| word.eq_ignore_ascii_case("as"))
            .map(|(_, name)| unquoted(name))
            .ok_or("only `as NAME` may follow it")?,
    };
    let quantile = |text: &str| {
        let is_share =
            |q: &Decimal| q.compare(&Decimal::Word(0, 0)).is_ge() && q.compare(&Decimal::Word(1, 0)).is_le();
        let share = ReadOptions::default().number(text.as_bytes()).and_then(Decimal::of).filter(is_share);
        share.map(Function::Quantile).ok_or("the quantile must be from 0 to 1")
    };
    let arguments: Vec<&str> = split_outside(inside, ',').into_iter().map(unquoted).collect();
    let function = match (&*function.trim().to_ascii_lowercase(), &arguments[..]) {
        ("count", ["" | "*"]) => Function::Rows,
        (_, [""]) => return Err("it needs a column".into()),
        ("count", [_]) if inside.trim_start().to_ascii_lowercase().starts_with("distinct ") => {
            return Err("write distinct_count(COL), or put the column's name in quotes".into());
        }
        ("count", [_]) => Function::Count,
        ("sum", [_]) => Function::Sum,
        ("min", [_]) => Function::Min,
        ("max", [_]) => Function::Max,
        ("mean" | "avg", [_]) => Function::Mean,
        ("stddev", [_]) => Function::Stddev,
        ("median", [_]) => quantile("0.5")?,
        ("quantile", [_, share]) => quantile(share)?,
        ("distinct_count", [_]) => Function::DistinctCount,
        ("first", [_]) => Function::First,
        ("last", [_]) => Function::Last,
        ("concat", [_] | [_, "", ""]) => Function::Concat(b",".into()),
        ("concat", [_, separator]) => {
            Function::Concat(separator.replace("\\t", "\t").replace("\\n", "\n").into())
        }
        _ => return Err(format!("there are {FUNCTIONS}")),
    };
    Ok(Aggregate { function, column: arguments[0].into(), name: name.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_separators_may_hold_anything() {
        let list = r#"count(*), SUM( price (EUR) ) as "a, b", concat(owner's, '), '),first("x,y") AS z"#;
        let read: Vec<_> = aggregates(&[list.into()])
            .unwrap()
            .into_iter()
            .map(|a| format!("{}|{}", a.column, a.name))
            .collect();
        assert_eq!(read, ["*|count(*)", "price (EUR)|a, b", "owner's|concat(owner's, '), ')", "x,y|z"]);
        for bad in ["sum", "sum()", "sum(a", "mode(a)", "quantile(a, 2)", "sum(a) total", ""] {
            assert!(aggregates(&[bad.into()]).is_err(), "{bad}");
        }
    }
}
