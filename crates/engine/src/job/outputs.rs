//! Where a job's result goes, and which files it has.

use std::sync::{Arc, Weak};

use spillfold_error::{Error, Result};
use spillfold_output::{Claim, Destination};
use spillfold_record::{Key, Value};

use super::Claimed;
use crate::named::{Name, Style};
use crate::settings::output_codec;
use crate::{Job, Named, OutputFormat, PartNames, TextOutput, key};

impl<'a> Job<'a> {
    /// Sets where the result goes: a path for a new directory, or any [`Destination`].
    pub fn output(mut self, destination: impl Into<Destination<'a>>) -> Self {
        self.destination = Some(destination.into());
        self
    }

    /// Claims the output now, so that a fault in it shows before other long work rather than after.
    pub fn claim_output(&mut self) -> Result<()> {
        self.claimed = Some(self.take_output()?);
        Ok(())
    }

    /// Makes a [sibling](Self::sibling) to run after this job, and hands it this job's output and
    /// header. The output is claimed now.
    pub fn pass_output_on(&mut self) -> Result<Self> {
        let claimed = Some(self.take_output()?);
        Ok(Self {
            claimed,
            lineage: self.lineage.of_follower(),
            header: std::mem::take(&mut self.header),
            recode: self.recode.take(),
            ..self.sibling()
        })
    }

    pub(crate) fn has_output(&self) -> bool {
        self.destination.is_some() || self.claimed.is_some()
    }

    pub(crate) fn take_output(&mut self) -> Result<Claimed<'a>> {
        let Some(destination) = self.destination.take() else {
            return self.claimed.take().ok_or_else(|| {
                Error::Usage("the job has no output; give it one, or end it with `results`".into())
            });
        };
        let destination = self.lineage.unless_a_task(destination);
        let claim = Claim::new(self.storage().clone(), destination, self.settings()?.overwrite)?;
        let staging = claim.staging.as_ref().map(Arc::downgrade);
        let abandon = move || staging.iter().filter_map(Weak::upgrade).for_each(|staging| staging.abandon());
        Ok((claim, self.cancel.on_abandon(abandon)))
    }

    /// Sets what each file of the main text output starts with.
    pub fn header(mut self, header: impl Into<Vec<u8>>) -> Self {
        self.header = header.into();
        self
    }

    /// Passes every file of the output through `recode`, which takes the place of a header and a codec.
    /// The job must have one partition, and be done with each file before it writes to the next.
    pub fn recode_output(mut self, recode: impl crate::Recode + 'static) -> Self {
        self.recode = Some(Box::new(recode));
        self
    }

    /// Promises that no two groups write to the same [named file](crate::Context::write_file), so that
    /// reducers need not take turns to write. With a [`Recode`](crate::Recode), nothing else may be written.
    pub fn files_per_group(mut self) -> Self {
        self.files_per_group = true;
        self
    }

    /// Sets how part files are named.
    pub fn part_names(mut self, style: PartNames) -> Self {
        self.part_names = style;
        self
    }

    /// Declares a text output with keys `K` and values `V`. Its name is ASCII letters and digits.
    pub fn named_output<K: Key, V: Value>(&mut self, name: &str) -> Result<Named<TextOutput<K, V>>> {
        let separator = self.config.text(key::SEPARATOR, "\t")?;
        let codec = output_codec(&self.config)?;
        let latest =
            self.text_style.take().and_then(|style| style.downcast::<Style<TextOutput<K, V>>>().ok());
        let style = match latest {
            Some(style) if style.format.separator == separator && style.kind.codec == codec => style,
            _ => self.file_format(TextOutput::new(separator))?.style,
        };
        self.text_style = Some(style.clone());
        Ok(Named { name: self.names.declare(name)?, style })
    }

    /// Declares an output in any format. Its name is ASCII letters and digits.
    pub fn named_output_as<F: OutputFormat>(&mut self, name: &str, format: F) -> Result<Named<F>> {
        let style = self.file_format(format)?.style;
        Ok(Named { name: self.names.declare(name)?, style })
    }

    /// Gives the main output a format other than text. Write to it with [`Context::write_to`](crate::Context::write_to)
    /// or [`Mapped::write_as`](crate::Mapped::write_as).
    pub fn main_output_as<F: OutputFormat>(&mut self, format: F) -> Result<Named<F>> {
        let main = Named { name: Name::Main, ..self.file_format(format)? };
        self.main_kind = Some(main.style.kind.clone());
        Ok(main)
    }

    /// Declares a format for files that a reducer names with [`Context::write_file`](crate::Context::write_file).
    pub fn file_format<F: OutputFormat>(&self, format: F) -> Result<Named<F>> {
        let kind = Arc::new(format.file_kind(output_codec(&self.config)?));
        Ok(Named { name: Name::new(""), style: Arc::new(Style { format, kind }) })
    }
}
