//! `distinct`.

use spillfold_buffer::{Accumulators, RawFold};
use spillfold_engine::{Input, Job, Summary};
use spillfold_error::Result;
use spillfold_memory::Bytes;
use spillfold_record::block::load;

use super::header::Header;
use super::input::TableInput;
use super::rows::{Position, Rows, encode_position, end_line, position_of};
use super::{Options, resort};
use crate::Table;

const POSITION: usize = size_of::<Position>();

/// One record for each key.
#[derive(Clone, Debug, Default)]
pub struct Distinct {
    /// The columns that must differ. With none it is the whole record.
    pub key: Vec<String>,
    /// Which of a key's records stays.
    pub keep: Keep,
    /// Whether the result is in input order rather than key order.
    pub keep_order: bool,
}

/// Which of a key's records stays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keep {
    /// The first in the input.
    #[default]
    First,
    /// The last.
    Last,
}

impl Distinct {
    /// Runs the command.
    pub fn run(&self, job: Job<'_>, options: &Options) -> Result<Summary> {
        let (job, mut input) = TableInput::of_job(job, options)?;
        let (rows, header) = Rows::new(&mut input, |input| input.key_or_record(&self.key))?;
        let (job, files) = input.read(job)?;
        self.run_on(job, files, &rows, header)
    }

    pub(super) fn run_on(
        &self,
        job: Job<'_>,
        files: Input<Table>,
        rows: &Rows<'_>,
        header: Header,
    ) -> Result<Summary> {
        // A value is the row's position, then the row, unless neither can matter.
        let prefix = if rows.are_keys() && !self.keep_order { 0 } else { POSITION };
        let order = self.keep_order.then_some(resort::Order { limit: None });
        resort::run(header.apply(job)?, order, |job| {
            let input = files.map(|row, out| match prefix {
                0 => rows.emit(&row, &[], out),
                _ => rows.emit(&row, &position_of(&row, out), out),
            });
            let kept =
                job.map_inputs([input]).show_keys(|key| rows.key.show(key)).fold_raw::<_, Vec<u8>>(self.keep);
            let write = kept.reduce_each(|key, value, out| {
                let (position, row) = value.split_at(prefix);
                if self.keep_order {
                    let draft = resort::begin(|key| encode_position(load(position, 0), key), out);
                    rows.append(key, row, out.buffer());
                    resort::end(draft, out);
                } else {
                    rows.append(key, row, out.buffer());
                    end_line(out);
                }
            });
            write.run()
        })
    }
}

impl Keep {
    #[inline(always)]
    fn prefers(self, other: &[u8], held: &[u8]) -> bool {
        let (Some(other), Some(held)) = (other.first_chunk::<POSITION>(), held.first_chunk()) else {
            return false;
        };
        (other < held) == (self == Self::First)
    }
}

/// Positions make the choice the same in any order.
impl RawFold for Keep {
    const COMMUTATIVE: bool = true;
    const VALUES_ARE_ACCUMULATORS: bool = true;

    #[inline(always)]
    fn add(&self, held: &mut [u8], value: &[u8], _: &mut Bytes) -> Result<bool> {
        let replaces = self.prefers(value, held);
        if replaces && held.len() == value.len() {
            held.copy_from_slice(value);
        }
        Ok(!replaces || held.len() == value.len())
    }

    #[inline(always)]
    fn merge(&self, first: &[u8], rest: &mut Accumulators<'_>, out: &mut Bytes) -> Result<()> {
        let mut held = first;
        for other in rest {
            held = if self.prefers(other, held) { other } else { held };
        }
        out.extend(held);
        Ok(())
    }
}
