//! Lists the files in which each word occurs, and how often: `inverted_index [-D stop.words=FILE] IN OUT`.
//!
//! A line is `word<TAB>a.txt:2 b.txt:1`. The file is the secondary key, so a word's files arrive in
//! order, and their list is written as it goes, however long it is.

use std::collections::HashSet;

use spillfold::fold::Sum;
use spillfold::hadoop::read_side_file;
use spillfold::{Emitter, Line, Mapper, TaskResult, Text, words};

/// A word, and the name of a file.
type Posting = (Vec<u8>, String);

struct Indexer<'a> {
    stop_words: &'a HashSet<&'a [u8]>,
    file: String,
}

impl Mapper for Indexer<'_> {
    type Key = Posting;
    type Value = u64;

    fn setup(&mut self, out: &mut Emitter<Posting, u64>) -> TaskResult {
        let name = out.split().and_then(|split| split.path.file_name());
        self.file = name.unwrap_or_default().display().to_string();
        Ok(())
    }

    fn map(&mut self, line: Line, out: &mut Emitter<Posting, u64>) -> TaskResult {
        for word in line.words().filter(|word| !self.stop_words.contains(word)) {
            out.emit((word, &self.file), 1u64);
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    spillfold::main(|mut job| {
        let stop_list = job.config().get::<String>("stop.words")?;
        let stop_list =
            stop_list.map(|name| read_side_file(&mut job, &name)).transpose()?.unwrap_or_default();
        let stop_words: &HashSet<&[u8]> = &words(&stop_list).collect();
        job.holding(2 * stop_words.capacity() * size_of::<&[u8]>())
            .map_with(|| Indexer { stop_words, file: String::new() })
            .fold(Sum)
            .group_by_first()
            .reduce(|(word, _), postings, out| {
                out.buffer().extend(word);
                let mut separator = b'\t';
                while let Some(((_, file), count)) = postings.try_next_with_key()? {
                    let line = out.buffer();
                    line.push(std::mem::replace(&mut separator, b' '));
                    line.extend(file.as_bytes());
                    line.push(b':');
                    count.write_text(line);
                    out.end_part();
                }
                out.buffer().push(b'\n');
                out.end_record();
                Ok(())
            })
            .run()
    })
}
