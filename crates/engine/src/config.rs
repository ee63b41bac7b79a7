//! A job's configuration: strings by name, with typed getters, as in Hadoop.

mod aliases;
mod expand;

use std::collections::BTreeMap;
use std::path::PathBuf;

use spillfold_error::{Error, Result, Size};
use spillfold_run::Compression;

pub use aliases::{current_name, old_names};

/// Settings by name. It is filled before a job runs, and tasks can only read it.
///
/// `${name}` and `${env.NAME}` in a value are expanded when it is read, and Hadoop's old `mapred.*`
/// names are the same settings as their successors.
#[derive(Clone, Debug, Default)]
pub struct Config {
    values: BTreeMap<String, String>,
}

impl Config {
    /// An empty configuration.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a value.
    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.values.insert(aliases::current_name(key.trim()).into(), value.to_string());
        self
    }

    /// Sets a value unless the key has one.
    pub fn set_default(&mut self, key: &str, value: impl ToString) -> &mut Self {
        if self.raw(key).is_some() { self } else { self.set(key, value) }
    }

    /// Sets a value from `KEY=VALUE`, as `-D` gives it.
    pub fn define(&mut self, definition: &str) -> Result<&mut Self> {
        match definition.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => Ok(self.set(key, value)),
            _ => Err(Error::Usage(format!("-D takes KEY=VALUE, not {definition:?}"))),
        }
    }

    /// Removes a value.
    pub fn unset(&mut self, key: &str) -> &mut Self {
        self.values.remove(aliases::current_name(key.trim()));
        self
    }

    /// A value as it was set.
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.values.get(aliases::current_name(key.trim())).map(String::as_str)
    }

    /// A value, if it is set. One that is not a `T` is an error that names the key.
    pub fn get<T: Setting>(&self, key: &str) -> Result<Option<T>> {
        let Some(raw) = self.raw(key) else { return Ok(None) };
        let value = expand::expand(self, raw).map_err(|problem| self.refuse(key, problem))?;
        T::parse(&value).map(Some).map_err(|problem| Error::Setting {
            key: key.into(),
            value,
            problem: problem.into(),
        })
    }

    /// A value, or `default` if it is not set.
    pub fn get_or<T: Setting>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    /// A value as text, or `default` if it is not set.
    pub fn text(&self, key: &str, default: &str) -> Result<String> {
        self.get_or(key, default.into())
    }

    /// A value as text, or as it was set if it cannot be expanded. That fault is reported where it is used.
    pub(crate) fn text_or_raw(&self, key: &str) -> String {
        self.text(key, "").unwrap_or_else(|_| self.raw(key).unwrap_or_default().into())
    }

    /// Every key that is set, in order.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// The error for a value of `key` that cannot be used.
    pub fn refuse(&self, key: &str, problem: impl Into<String>) -> Error {
        Error::Setting {
            key: key.into(),
            value: self.raw(key).unwrap_or_default().into(),
            problem: problem.into(),
        }
    }
}

/// A type that a configuration value can be read as.
pub trait Setting: Sized {
    /// Reads the value, or says what it should have been.
    fn parse(value: &str) -> Result<Self, &'static str>;
}

macro_rules! setting {
    (|$value:ident| $parse:expr, $($type:ty),*) => {$(
        impl Setting for $type {
            fn parse($value: &str) -> Result<Self, &'static str> {
                $parse
            }
        }
    )*};
}
setting!(|value| Ok(value.into()), String, PathBuf);
setting!(|value| value.trim().parse(), Size, Compression);
setting!(|value| value.trim().parse().map_err(|_| "it must be a number"), f32, f64);
setting!(|value| value.trim().to_lowercase().parse().map_err(|_| "it must be true or false"), bool);
setting!(|value| integer(value)?.try_into().map_err(|_| "it is out of range"), i32, i64, u32, u64, usize);
setting!(
    |value| Ok(value.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()),
    Vec<String>
);

fn integer(value: &str) -> Result<i128, &'static str> {
    let value = value.trim().to_ascii_lowercase();
    let parsed = match value.split_once("0x") {
        Some((sign @ ("" | "-"), digits)) => i128::from_str_radix(&format!("{sign}{digits}"), 16),
        _ => value.parse(),
    };
    parsed.map_err(|_| "it must be a whole number")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(definitions: &[&str]) -> Config {
        let mut config = Config::new();
        definitions.iter().for_each(|definition| _ = config.define(definition).unwrap());
        config
    }

    #[test]
    fn getters_parse_or_name_the_key() {
        let config = config(&["n= -0x10 ", "flag=TRUE", "list=a, b,,c", "bad=12x", "mapred.reduce.tasks=3"]);
        assert_eq!((config.get_or("n", 0).unwrap(), config.get_or("flag", false).unwrap()), (-16, true));
        assert_eq!(config.get::<Vec<String>>("list").unwrap().unwrap(), ["a", "b", "c"]);
        assert_eq!(config.get::<u32>("mapreduce.job.reduces").unwrap(), Some(3));
        assert_eq!(
            config.get::<u32>("bad").unwrap_err().to_string(),
            "bad is \"12x\": it must be a whole number"
        );
    }

    #[test]
    fn variables_expand_as_in_hadoop() {
        let config = config(&[
            "a=1",
            "b1=${a}${a}",
            "nested=${b${a}}!",
            "unknown=${a} ${nobody} ${a}",
            "own=x${own}",
            "fallback=${env.SPILLFOLD_UNSET:-${a}}",
            "ping=${pong}",
            "pong=-${ping}${ping}",
        ]);
        let values = ["nested", "unknown", "own", "fallback"].map(|key| config.text(key, "").unwrap());
        assert_eq!(values, ["11!", "1 ${nobody} ${a}", "x${own}", "1"]);
        assert!(config.text("pong", "").unwrap_err().to_string().contains("20"));
    }
}
