//! Saving bad records, in input order whatever the threads.

use std::io::Write;
use std::sync::{Arc, Mutex};

use spillfold_engine::{Job, Rejected};
use spillfold_error::{Error, Result, TaskResult, lock};
use spillfold_memory::Bytes;
use spillfold_output::Destination;
use spillfold_record::block::Draft;
use spillfold_record::{Text, ToValue, Value};
use spillfold_split::Listing;

use super::input::usage;
use super::rows::{end_line, position};
use super::{Options, resort};
use crate::Format;
use crate::delimited::Dialect;
use crate::writer::Writer;

const COLUMNS: [&str; 5] = ["file", "line", "offset", "cause", "record"];

/// The columns of a reject. A line of 0 is not known.
type Reject = (String, u64, u64, String, Vec<u8>);

/// Has `job` go on past bad records, and publish them before its own output, if the options ask for that.
pub(super) fn attach<'a>(job: Job<'a>, options: &Options, inputs: &[&Listing]) -> Result<Job<'a>> {
    let Some(path) = &options.rejects else { return Ok(job) };
    let target = job.storage().resolve(path).ok();
    if job.storage().status(path).is_ok()
        && inputs
            .iter()
            .flat_map(|input| input.files())
            .any(|file| !file.is_stream() && job.storage().resolve(&file.path).ok() == target)
    {
        return Err(Error::Usage(format!(
            "--rejects would replace the input {}; name another file",
            path.display()
        )));
    }
    let names = COLUMNS.map(Vec::from);
    let writer = match Format::of(path).map_err(Error::Usage)? {
        Some(Format::JsonLines) => Writer::json(&names).map_err(usage)?,
        Some(Format::Parquet) => {
            return Err(Error::Usage(
                "--rejects writes text; name a file that ends in .csv, .tsv or .jsonl".into(),
            ));
        }
        format => {
            Writer::Delimited(Dialect::new(if format == Some(Format::Tsv) { b'\t' } else { b',' }, true))
        }
    };
    let capacity = job.settings()?.io_size();
    let mut saving = job
        .sibling()
        .only_here()
        .output(Destination::file(path))
        .header(writer.header(&names).map_err(usage)?);
    saving.claim_output()?;

    let gathered = Arc::new(Mutex::new(Some(job.spool(capacity)?)));
    let spool = gathered.clone();
    let gather = move |Rejected { place, file, cause, bytes }: Rejected<'_>| -> TaskResult {
        let mut record = Bytes::new();
        let mut draft = Draft::begin(&mut record);
        record.put(position(file, place.offset));
        draft.end_key(&record);
        (&*place.path.to_string_lossy(), place.line.unwrap_or(0), place.offset, cause, bytes)
            .encode(&mut record)?;
        draft.finish(&mut record);
        let mut spool = lock(&spool);
        Ok(spool.as_mut().expect("it is taken after the map").write_all(&record)?)
    };
    let save = move || {
        let spool = lock(&gathered).take().expect("it is taken once");
        let input = resort::input(spool)?.map(|(position, reject), out| {
            out.emit(position, reject);
            Ok(())
        });
        let write = saving.map_inputs([input]).reduce(|_, reject, out| {
            write_reject(&writer, Reject::decode(reject.first()?)?, out.buffer())?;
            end_line(out);
            Ok(())
        });
        write.run().map(drop)
    };
    Ok(job.holding(capacity).on_rejected(gather).before_commit(save))
}

fn write_reject(
    writer: &Writer,
    (file, line, offset, cause, record): <Reject as Value>::View<'_>,
    out: &mut Bytes,
) -> TaskResult {
    let start = out.len();
    writer.text(0, file.as_bytes(), out)?;
    writer.number(1, false, out, |out| _ = Text::write_text(&Some(line).filter(|line| *line > 0), out))?;
    writer.number(2, false, out, |out| _ = Text::write_text(&offset, out))?;
    writer.text(3, cause.as_bytes(), out)?;
    match writer {
        Writer::Json(_) => writer.text(4, String::from_utf8_lossy(record).as_bytes(), out)?,
        _ => writer.text(4, record, out)?,
    }
    writer.end(COLUMNS.len(), start, out);
    Ok(())
}
