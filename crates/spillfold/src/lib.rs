#![doc = include_str!("guide.md")]

mod runner;

pub use runner::main;
pub use spillfold_codec::Codec;
pub use spillfold_engine::*;
pub use spillfold_error::{BadRecord, Error, Place, Result, Size, TaskError, TaskResult};
pub use spillfold_hadoop as hadoop;
pub use spillfold_memory::Bytes;
pub use spillfold_output::Destination;
pub use spillfold_record::{Key, Serde, Text, ToKey, ToValue, Value};
pub use spillfold_run::{Spool, SpoolReader};
pub use spillfold_split::{Cells, Line, Lines, Source, Words, cells, words};

#[cfg(feature = "table")]
pub use spillfold_table as table;

#[doc = include_str!("embedding.md")]
pub mod embedding {}

/// What it takes to write an input format, a key type or a fold on encoded bytes.
pub mod extend {
    pub use spillfold_buffer::{Accumulators, RawFold};
    pub use spillfold_record::KeyReader;
    pub use spillfold_split::{
        Chunk, ChunkStart, Chunker, Chunks, Cutting, Extent, Head, Indexed, InputFile, InputFormat, Listing,
        Opened, Reading, Sink, StoredFile, Transcoder,
    };
}

/// The seam through which a job touches files.
pub mod storage {
    pub use spillfold_remote::DEFAULT_FS;
    pub use spillfold_storage::{
        Kind, Local, ReadFile, Rename, Stage, Status, Storage, TemporaryFile, Uri, file_uri,
    };
}
