//! What can be wrong with a part of a file, before it is known which part.

use std::path::Path;

use parquet::errors::ParquetError;
use spillfold_error::Error;

#[derive(Debug)]
pub(crate) enum Fault {
    /// More bytes are needed than there are.
    Short,
    Damaged(String),
    /// It is valid, but uses this, which is not read here.
    Unsupported(String),
    /// It takes `needed` bytes, which a budget of `enough` would allow.
    Memory {
        needed: usize,
        enough: usize,
    },
    Other(Box<Error>),
}

pub(crate) type Decoded<T> = Result<T, Fault>;

/// Fails with `problem` unless the file `is_sound`.
#[inline]
pub(crate) fn check(is_sound: bool, problem: &'static str) -> Decoded<()> {
    if is_sound { Ok(()) } else { Err(damaged(problem)) }
}

#[cold]
pub(crate) fn damaged(problem: impl ToString) -> Fault {
    Fault::Damaged(problem.to_string())
}

impl Fault {
    /// The error for this fault in `part` of the file at `path`.
    pub fn explain(self, path: &Path, part: &str) -> Error {
        let cause = match self {
            Self::Short => return damaged("it ends too soon").explain(path, part),
            Self::Damaged(problem) => format!("{part} is damaged ({problem}); fetch or write the file again"),
            Self::Unsupported(feature) => {
                format!("{part} uses {feature}, which is not supported; write the file again without it")
            }
            Self::Memory { needed, enough } => {
                return Error::Memory { purpose: format!("{part} of {}", path.display()), needed, enough };
            }
            Self::Other(error) => return *error,
        };
        Error::BadInput { path: path.into(), cause }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(Box::new(error))
    }
}

impl From<ParquetError> for Fault {
    fn from(error: ParquetError) -> Self {
        damaged(error.to_string().trim_start_matches("Parquet error: "))
    }
}
