//! The names of a job's outputs. There may be very many, so a short one allocates nothing.

use std::collections::HashSet;
use std::sync::Arc;

use spillfold_error::{Error, Result};

/// What fits beside the length and the variant in the room that a long name takes.
const SHORT: usize = 14;
/// What a long name takes beside its bytes: two allocations.
const LONG_OVERHEAD: usize = 80;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Name {
    Main,
    Short(u8, [u8; SHORT]),
    Long(Arc<String>),
}

impl Name {
    pub fn new(name: &str) -> Self {
        let mut bytes = [0; SHORT];
        let Some(start) = bytes.get_mut(..name.len()) else { return Self::Long(Arc::new(name.into())) };
        start.copy_from_slice(name.as_bytes());
        Self::Short(name.len() as u8, bytes)
    }

    /// The name, unless this is the main output.
    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Main => None,
            Self::Short(len, bytes) => Some(&bytes[..usize::from(*len)]),
            Self::Long(name) => Some(name.as_bytes()),
        }
    }
}

/// The outputs that a job has declared.
#[derive(Default)]
pub(crate) struct Names {
    taken: HashSet<Name>,
    /// What their handles take, in the caller's hands.
    memory: usize,
}

impl Names {
    pub fn declare(&mut self, text: &str) -> Result<Name> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_alphanumeric()) || text == "part" {
            return Err(Error::Usage(format!(
                "an output's name is ASCII letters and digits, and not `part`: {text:?}"
            )));
        }
        let name = Name::new(text);
        if !self.taken.insert(name.clone()) {
            return Err(Error::Usage(format!("the output {text} is declared twice")));
        }
        self.memory += size_of::<crate::Named<()>>();
        self.memory += if text.len() > SHORT { LONG_OVERHEAD + text.len() } else { 0 };
        Ok(name)
    }

    pub fn is_empty(&self) -> bool {
        self.memory == 0
    }

    /// Frees what only declaring needs, and returns what the handles take.
    pub fn close(&mut self) -> usize {
        self.taken = HashSet::new();
        self.memory
    }
}
