//! Opening a split: the file, its decoders and its layout.

use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use spillfold_codec::Codec;
use spillfold_error::{Error, Place, Result};
use spillfold_memory::Bytes;
use spillfold_storage::Storage;

use crate::chunker::{Cutter, fill_to};
use crate::strides::Strides;
use crate::{Chunk, ChunkStart, Chunker, Cutting, Extent, Head, InputFile, InputFormat, Sink, StoredFile};

/// How much of a file a format sees at first, and how much is searched at once for a split's edge.
const GLANCE: usize = 4 << 10;
/// How much of one such window the next repeats.
const OVERLAP: usize = 64;
/// Enough of a file to recognise its encoding, or to size its decoder.
const SIGNATURE: usize = 32;

/// The sizes that reading keeps to.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The usual size of a chunk.
    pub chunk: usize,
    /// A chunk may grow this far without notice.
    pub small_record: usize,
    /// The largest record.
    pub record: usize,
    /// The memory of one decompressor.
    pub decoder: usize,
}

/// A file that is being read.
#[derive(Debug)]
pub struct Opened<L> {
    /// Its path.
    pub path: PathBuf,
    /// What its format made of its start.
    pub layout: L,
}

impl<L> Opened<L> {
    fn new(file: &InputFile, layout: L) -> Arc<Self> {
        Arc::new(Self { path: file.path.clone(), layout })
    }
}

/// What reading needs from its job.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    /// Where the files are.
    pub storage: &'a dyn Storage,
    /// The sizes to keep to.
    pub limits: Limits,
    /// Told of the stored bytes of each read, and of 0 while waiting. An error stops the reading.
    pub watch: &'a (dyn Fn(u64) -> Result<()> + Sync),
}

type Input<'a> = Box<dyn Read + Send + 'a>;

/// A file and the position in it, unless the split turned out to be empty.
type Open<'a, L> = Option<(Arc<Opened<L>>, Chunker<'a>)>;

/// The start of a file as its format reads it, and the bytes that follow.
struct Start<'a, L> {
    opened: Arc<Opened<L>>,
    first: ChunkStart,
    rest: Input<'a>,
    transcoded: bool,
}

impl<'a> Reading<'a> {
    /// Starts on one split.
    pub fn open<F: InputFormat>(
        self,
        format: &'a F,
        file: &InputFile,
        extent: &Extent,
    ) -> Result<Open<'a, F::Layout>> {
        if let Some(indexed) = format.indexed() {
            let open = indexed.open(self.seekable(file)?, extent.range(file))?;
            return Ok(open.map(|(layout, chunker)| (Opened::new(file, layout), chunker)));
        }
        let is_first = extent.range(file).start == 0;
        let is_all = matches!(extent, Extent::Whole) || extent.range(file) == Extent::Whole.range(file);
        let in_strides = is_all
            && format.cutting() == Cutting::InOrder
            && file.is_seekable()
            && file.len > Some(2 * self.limits.chunk as u64)
            && self.storage.is_near(&file.path);
        // Only then is the reader of the file's start kept, and so only then does it count as progress.
        let reads_on = is_all && !in_strides;
        let watched = if reads_on { self } else { self.unwatched() };
        let Start { opened, mut first, mut rest, transcoded } = watched.start(format, file, false)?;
        match extent {
            // Offsets mean nothing after a conversion, so the first split reads it all.
            _ if transcoded && !is_first => return Ok(None),
            _ if transcoded && !reads_on => rest = self.start(format, file, false)?.rest,
            _ if in_strides => {
                (self.watch)(first.offset)?;
                let strides = Strides::new(self, format, opened.clone(), self.open_file(file)?, first);
                return Ok(Some((opened, Box::new(strides))));
            }
            Extent::Around(range) if !is_all => {
                let mut reader = self.file_reader(file, range.clone())?;
                let layout = opened.clone();
                reader.find_edge =
                    Some(Box::new(move |bytes, at| format.next_record(&layout.layout, bytes, at)));
                first.offset =
                    reader.skip_to(range.start, first.offset).map_err(Error::io("read", &file.path))?;
                rest = Box::new(reader);
            }
            Extent::Exact(range, line) if !is_all => {
                first = ChunkStart { offset: range.start, in_rows: false, line: Some(*line) };
                rest = Box::new(self.file_reader(file, range.clone())?);
            }
            _ => {}
        }
        Ok(Some((opened.clone(), self.chunker(format, opened, rest, first))))
    }

    pub(crate) fn unwatched(self) -> Self {
        Self { watch: &|_| Ok(()), ..self }
    }

    /// The chunks of a stored file from the record at `start` on.
    pub(crate) fn rest_of<F: InputFormat>(
        self,
        format: &'a F,
        opened: &Arc<Opened<F::Layout>>,
        file: &InputFile,
        start: ChunkStart,
    ) -> Result<Chunker<'a>> {
        let rest = self.file_reader(file, start.offset..file.len.unwrap_or(0))?;
        Ok(self.chunker(format, opened.clone(), Box::new(rest), start))
    }

    /// Reads the layout of a file, leaving a stream to be read again.
    pub fn peek<F: InputFormat>(self, format: &F, file: &InputFile) -> Result<Arc<Opened<F::Layout>>> {
        match format.indexed() {
            Some(indexed) => Ok(Opened::new(file, indexed.peek(&self.seekable(file)?)?)),
            None => Ok(self.start(format, file, true)?.opened),
        }
    }

    /// Keeps a stream in memory if it is no longer than `limit`, so that it has a length and can be read twice.
    pub fn keep_if_small(self, file: &InputFile, limit: u64) -> Result<()> {
        let mut stored = self.stored(file, true)?.take(if file.is_stream() { limit } else { 0 });
        io::copy(&mut stored, &mut io::sink()).map(drop).map_err(Error::io("read", &file.path))
    }

    /// The memory that decompressing or decoding a file takes.
    pub fn decoder_memory(self, format: &impl InputFormat, file: &InputFile) -> Result<usize> {
        if let Some(indexed) = format.indexed() {
            return indexed.memory(&self.seekable(file)?);
        }
        let Some(codec) = Codec::of(&file.path) else { return Ok(0) };
        let mut head = Bytes::new();
        if !matches!(codec, Codec::Gzip | Codec::Bzip2) {
            fill_to(&mut self.stored(file, true)?, &mut head, SIGNATURE)
                .map_err(Error::io("read", &file.path))?;
        }
        Ok(codec.decoder_memory(&head))
    }

    /// Cuts a file that must be read in order into splits of about `size` bytes, or of as many
    /// records as its format says, by reading it. The cuts depend on nothing else.
    pub fn survey<F: InputFormat>(self, format: &'a F, file: &InputFile, size: u64) -> Result<Vec<Extent>> {
        let by_records = if let Cutting::Records(count) = format.cutting() { Some(count) } else { None };
        if by_records.is_some() && file.len == Some(0) {
            return Ok(Vec::new());
        }
        let Some(len) = file.len.filter(|len| file.is_seekable() && (by_records.is_some() || *len > size))
        else {
            return Ok(vec![Extent::Whole]);
        };
        let Start { opened, first, rest, transcoded: false } = self.start(format, file, false)? else {
            return Ok(vec![Extent::Whole]);
        };
        let (mut chunker, mut chunk, mut cuts) =
            (self.chunker(format, opened.clone(), rest, first), Bytes::new(), vec![first]);
        let mut counter = RecordCounter { every: by_records.unwrap_or(1), seen: 0, starts: Vec::new() };
        while let Some(start) = chunker.next_chunk(&mut chunk, &mut || {})? {
            if by_records.is_some() {
                format.read(&opened.layout, Chunk { bytes: &chunk, offset: start.offset }, &mut counter)?;
            } else {
                let targets = (start.offset.next_multiple_of(size)..start.offset + chunk.len() as u64)
                    .step_by(size as usize);
                let before =
                    |target| format.whole_records(&opened.layout, &chunk[..(target - start.offset) as usize]);
                counter.starts.extend(targets.map(before));
            }
            let (mut cut, mut done) = (start, 0);
            for at in counter.starts.drain(..) {
                (cut, done) = (cut.after(&chunk[done..at]), at);
                if cuts.last().is_some_and(|last| last.offset < cut.offset) {
                    cuts.push(cut);
                }
            }
        }
        let ends = cuts.iter().skip(1).map(|cut| cut.offset).chain([len]);
        Ok(cuts
            .iter()
            .zip(ends)
            .map(|(cut, end)| Extent::Exact(cut.offset..end, cut.line.unwrap_or(1)))
            .collect())
    }

    fn chunker<F: InputFormat>(
        self,
        format: &'a F,
        file: Arc<Opened<F::Layout>>,
        input: Input<'a>,
        next: ChunkStart,
    ) -> Chunker<'a> {
        let (path, hint) = (file.path.clone(), format.endless_record_hint());
        let whole_records = Box::new(move |bytes: &[u8]| format.whole_records(&file.layout, bytes));
        let limits = Limits { record: format.record_limit(self.limits.record), ..self.limits };
        Box::new(Cutter { input, path, whole_records, hint, limits, next, carry: Bytes::new(), ended: false })
    }

    fn start<F: InputFormat>(self, format: &F, file: &InputFile, keep: bool) -> Result<Start<'a, F::Layout>> {
        let (path, failure) = (&file.path, || Error::io("read", &file.path));
        let mut input = self.stored(file, keep)?;
        if let Some(codec) = Codec::of(path) {
            input = codec.decoder(input, self.limits.decoder).map_err(failure())?;
        }
        let mut head = Bytes::new();
        let mut complete = fill_to(&mut input, &mut head, GLANCE).map_err(failure())?;
        let transcoder = format.transcoder(&head[..head.len().min(SIGNATURE)]);
        let transcoded = transcoder.is_some();
        if let Some(transcode) = transcoder {
            input = transcode(unread(std::mem::take(&mut head), 0, input, complete));
            complete = fill_to(&mut input, &mut head, GLANCE).map_err(failure())?;
        }
        loop {
            let bad_input = |cause: String| Error::BadInput { path: path.clone(), cause };
            let verdict = format.layout(Head { path, bytes: &head, complete });
            match verdict
                .map_err(|cause| cause.downcast().map_or_else(|c| bad_input(c.to_string()), |own| *own))?
            {
                Some((layout, len)) => {
                    let line = (format.cutting() != Cutting::Anywhere).then_some(1);
                    let first = ChunkStart { line, ..ChunkStart::default() }.after(&head[..len]);
                    let opened = Opened::new(file, layout);
                    return Ok(Start { opened, first, rest: unread(head, len, input, complete), transcoded });
                }
                None if complete => return Err(bad_input("it ends inside its header".into())),
                None if head.len() > self.limits.record => {
                    let place = Some(Place { path: path.clone(), offset: 0, in_rows: false, line: Some(1) });
                    let (size, limit, hint) = (head.len(), self.limits.record, format.endless_record_hint());
                    return Err(Error::RecordTooLarge { place, size, limit, hint });
                }
                None => {
                    let wanted = (2 * head.len()).min(self.limits.record + 1);
                    complete = fill_to(&mut input, &mut head, wanted).map_err(failure())?;
                }
            }
        }
    }

    /// The bytes of a file as they are stored.
    fn stored(self, file: &InputFile, keep: bool) -> Result<Input<'a>> {
        let stream = match (&file.stream, file.len) {
            (Some(stream), _) => stream.reader(keep),
            (None, Some(len @ 1..)) => return Ok(Box::new(self.file_reader(file, 0..len)?)),
            (None, _) => self.storage.open_stream(&file.path),
        };
        Ok(Box::new(Watched { input: stream.map_err(Error::io("read", &file.path))?, watch: self.watch }))
    }

    fn file_reader(self, file: &InputFile, range: Range<u64>) -> Result<FileReader<'a>> {
        let stored = self.open_file(file)?;
        stored.handle.will_read(range.clone());
        Ok(FileReader { stored, at: range.start, end: range.end, find_edge: None })
    }

    fn open_file(self, file: &InputFile) -> Result<StoredFile<'a>> {
        let handle = self.storage.open(&file.path).map_err(Error::io("read", &file.path))?;
        Ok(StoredFile { file: file.clone(), limits: self.limits, handle, watch: self.watch })
    }

    /// Opens a file that is to be read through its index.
    fn seekable(self, file: &InputFile) -> Result<StoredFile<'a>> {
        if file.is_stream() || Codec::of(&file.path).is_some() {
            let cause = "this format is read from its end, which a pipe or a compressed file does not allow; \
                         save it as a plain file first";
            return Err(Error::BadInput { path: file.path.clone(), cause: cause.into() });
        }
        self.open_file(file)
    }
}

/// Puts `head[from..]` back in front of `input`, which is not asked again if it has `ended`.
fn unread<'a>(head: Bytes, from: usize, input: Input<'a>, ended: bool) -> Input<'a> {
    let head = Cursor::new(head[from..].to_vec());
    if ended { Box::new(head) } else { Box::new(head.chain(input)) }
}

struct RecordCounter {
    every: u64,
    seen: u64,
    starts: Vec<usize>,
}

impl<F: InputFormat> Sink<F> for RecordCounter {
    fn record(&mut self, place: Range<usize>, _: F::Record<'_>) -> Result<()> {
        Sink::<F>::reject(self, place, String::new())
    }

    fn reject(&mut self, place: Range<usize>, _: String) -> Result<()> {
        self.starts.extend(self.seen.is_multiple_of(self.every).then_some(place.start));
        self.seen += 1;
        Ok(())
    }
}

struct Watched<'a> {
    input: Box<dyn Read + Send>,
    watch: &'a (dyn Fn(u64) -> Result<()> + Sync),
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let outcome = self.input.read(buffer);
            (self.watch)(*outcome.as_ref().unwrap_or(&0) as u64).map_err(io::Error::other)?;
            if !outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
                return outcome;
            }
        }
    }
}

type FindEdge<'a> = Box<dyn Fn(&[u8], u64) -> Option<usize> + Send + 'a>;

/// A stretch of a file that must not change while it is read.
struct FileReader<'a> {
    stored: StoredFile<'a>,
    at: u64,
    end: u64,
    /// While this is set, `end` is only as far as is certain, and moves on to the edge that it finds.
    find_edge: Option<FindEdge<'a>>,
}

impl FileReader<'_> {
    /// Moves to the first record of a split from `start`, and returns its offset.
    fn skip_to(&mut self, start: u64, first_record: u64) -> io::Result<u64> {
        let (mut at, mut found) = (start, start == 0);
        while !found {
            (self.stored.watch)(0).map_err(io::Error::other)?;
            (at, found) = self.search(at)?;
        }
        self.at = at.max(first_record);
        Ok(self.at)
    }

    /// Looks for an edge in one window. Returns the edge and true, or where to look next.
    fn search(&self, from: u64) -> io::Result<(u64, bool)> {
        let len = self.stored.file.len.unwrap_or(0);
        let window = &mut [0; GLANCE][..(len - from).min(GLANCE as u64) as usize];
        self.stored.read_checked(window, from)?;
        Ok(match self.find_edge.as_ref().and_then(|find| find(window, from)) {
            Some(edge) => (from + edge as u64, true),
            None if from + window.len() as u64 == len => (len, true),
            None => (from + (GLANCE - OVERLAP) as u64, false),
        })
    }
}

impl Read for FileReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.at >= self.end && self.find_edge.is_some() {
            let found;
            (self.end, found) = self.search(self.end)?;
            self.find_edge.take_if(|_| found);
        }
        let count = self.end.saturating_sub(self.at).min(buffer.len() as u64) as usize;
        if count > 0 {
            self.stored.read_checked(&mut buffer[..count], self.at)?;
            self.at += count as u64;
            (self.stored.watch)(count as u64).map_err(io::Error::other)?;
        }
        Ok(count)
    }
}
