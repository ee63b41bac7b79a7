//! The configuration that the engine itself reads.

use std::num::NonZero;
use std::path::PathBuf;

use spillfold_codec::Codec;
use spillfold_error::{RECORD_SHARE, Result, Size};
use spillfold_memory::system;
use spillfold_run::Compression;
use spillfold_shuffle::MOST_SOURCES;
use spillfold_split::{Limits, Subdirectories};

use crate::Config;

/// The names of the engine's settings.
pub mod key {
    /// The memory budget, from 16 MiB. Default: a quarter of what the process may use.
    pub const MEMORY: &str = "spillfold.memory";
    /// The most threads. Default: the cores that the process may use.
    pub const THREADS: &str = "spillfold.threads";
    /// Where runs spill. Default: `TMPDIR`, else `/var/tmp`.
    pub const TEMP_DIR: &str = "spillfold.temp.dir";
    /// The size of a split. Default: 32 MiB.
    pub const SPLIT_SIZE: &str = "spillfold.split.size";
    /// Spill after this many bytes even if there is room. For tests.
    pub const BUFFER_SIZE: &str = "spillfold.buffer.size";
    /// The most runs in one merge, from 2. Default: as many as memory allows.
    pub const FAN_IN: &str = "spillfold.merge.fan.in";
    /// `auto`, `lz4` or `none`.
    pub const SPILL_COMPRESSION: &str = "spillfold.spill.compression";
    /// Whether to replace an output directory that holds an earlier result.
    pub const OVERWRITE: &str = "spillfold.output.overwrite";
    /// Whether part files are created only when they get a record.
    pub const LAZY_OUTPUT: &str = "spillfold.output.lazy";
    /// A directory in which finished work is kept, so that the job can carry on after a failure.
    pub const CHECKPOINT_DIR: &str = "spillfold.checkpoint.dir";
    /// Names the program, for a checkpoint. Default: a digest of its file, which any new build changes.
    pub const CHECKPOINT_PROGRAM: &str = "spillfold.checkpoint.program";
    /// Where tasks run: `local` or `spark`. On Spark each executor runs this same program with the same
    /// arguments, as far as this job, and its process ends with its task.
    pub const ENGINE: &str = "spillfold.engine";
    /// The cluster's URL. Default: Spark's own setting. Keys that start with `spark.` go to Spark too.
    pub const SPARK_MASTER: &str = "spillfold.spark.master";
    /// The input of one map task on Spark. Default: 256 MiB, or what makes from 8 to 32,768 tasks.
    pub const SPARK_TASK_SIZE: &str = "spillfold.spark.task.size";
    /// A shared directory for what tasks write, if the output is one file or a stream. Default: beside the output, else the current directory.
    pub const SPARK_WORK_DIR: &str = "spillfold.spark.work.dir";
    /// The number of partitions, or 0 for a job without a shuffle. Default: 1.
    pub const REDUCES: &str = "mapreduce.job.reduces";
    /// What text output puts between key and value. Default: a tab.
    pub const SEPARATOR: &str = "mapreduce.output.textoutputformat.separator";
    /// The stem of part files. Default: `part`.
    pub const BASENAME: &str = "mapreduce.output.basename";
    /// Whether the files of an output directory are compressed.
    pub const COMPRESS: &str = "mapreduce.output.fileoutputformat.compress";
    /// Their codec: a name such as `gzip`, or Hadoop's class.
    pub const CODEC: &str = "mapreduce.output.fileoutputformat.compress.codec";
    /// What ends a record in `hadoop::TextInput`. Default: LF, CRLF or CR.
    pub const RECORD_DELIMITER: &str = "textinputformat.record.delimiter";
    /// The length, with its terminator, from which `hadoop::TextInput` refuses a line.
    pub const MAX_LINE_LENGTH: &str = "mapreduce.input.linerecordreader.line.maxlength";
}

pub(crate) const LEAST_MEMORY: usize = 16 << 20;
/// Lengths in a block have 32 bits, and an emitted record may be twice this.
const LARGEST_RECORD: usize = 512 << 20;
/// Each task on Spark has this, since the client cannot know what executors have.
const SPARK_MEMORY: usize = 512 << 20;
const USUAL_SPLIT: u64 = 32 << 20;

/// The engine's settings, read from a [`Config`] and checked.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is documented in `key`")]
pub struct Settings {
    pub memory: usize,
    pub threads: usize,
    pub temp_dir: PathBuf,
    pub split_size: u64,
    pub buffer_size: usize,
    pub fan_in: usize,
    pub spill_compression: Compression,
    pub overwrite: bool,
    pub lazy_output: bool,
    pub reduces: u32,
    pub separator: String,
    pub basename: String,
    pub codec: Option<Codec>,
    pub subdirectories: Subdirectories,
    pub checkpoint_dir: Option<PathBuf>,
    pub on_spark: bool,
    pub(crate) io_size: usize,
}

impl Settings {
    /// Reads and checks the settings.
    pub fn new(config: &Config) -> Result<Self> {
        let at_least = |key: &str, value: Option<u64>, least: u64, shown: &str| match value {
            Some(value) if value < least => Err(config.refuse(key, format!("it must be at least {shown}"))),
            _ => Ok(value),
        };
        let size = |key, least| {
            at_least(key, config.get::<Size>(key)?.map(|size| size.0), least, &Size(least).to_string())
        };
        let count = |key, least| at_least(key, config.get(key)?, least, &least.to_string());
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let temp_dir =
            || std::env::var_os("TMPDIR").filter(|dir| !dir.is_empty()).unwrap_or("/var/tmp".into()).into();
        let subdirectories = subdirectories(config)?;
        let basename = config.text(key::BASENAME, "part")?;
        crate::named::check_path(&basename).map_err(|problem| config.refuse(key::BASENAME, problem))?;
        let (on_spark, checkpoint_dir) = (is_on_spark(config)?, config.get(key::CHECKPOINT_DIR)?);
        let usual_memory = || if on_spark { SPARK_MEMORY } else { (system::usable() / 4).max(LEAST_MEMORY) };
        let memory =
            size(key::MEMORY, LEAST_MEMORY as u64)?.map_or_else(usual_memory, |bytes| bytes as usize);
        Ok(Self {
            memory,
            on_spark,
            checkpoint_dir,
            io_size: (memory / 256).clamp(64 << 10, 256 << 10),
            threads: count(key::THREADS, 1)?.map_or_else(cores, |threads| threads as usize),
            temp_dir: config.get(key::TEMP_DIR)?.unwrap_or_else(temp_dir),
            split_size: size(key::SPLIT_SIZE, 1)?.map_or_else(|| hadoop_split_size(config), Ok)?,
            buffer_size: size(key::BUFFER_SIZE, 1)?.map_or(usize::MAX, |bytes| bytes as usize),
            fan_in: count(key::FAN_IN, 2)?.map_or(MOST_SOURCES, |runs| (runs as usize).min(MOST_SOURCES)),
            spill_compression: config.get_or(key::SPILL_COMPRESSION, Compression::Auto)?,
            overwrite: config.get_or(key::OVERWRITE, false)?,
            lazy_output: config.get_or(key::LAZY_OUTPUT, false)?,
            reduces: config.get_or(key::REDUCES, 1)?,
            separator: config.text(key::SEPARATOR, "\t")?,
            basename,
            codec: output_codec(config)?,
            subdirectories,
        })
    }

    /// The largest record that may be read.
    pub fn record_limit(&self) -> usize {
        (self.memory / RECORD_SHARE).min(LARGEST_RECORD)
    }

    /// The size of reads and writes. A record up to this size needs no memory beyond its worker's own.
    pub fn io_size(&self) -> usize {
        self.io_size
    }

    pub(crate) fn limits(&self, decoder: usize) -> Limits {
        let chunk = self.split_size.min(self.io_size() as u64) as usize;
        Limits { chunk, small_record: self.io_size(), record: self.record_limit(), decoder }
    }
}

/// The size of a split by Hadoop's own settings.
fn hadoop_split_size(config: &Config) -> Result<u64> {
    let block = config.get_or("fs.local.block.size", Size(USUAL_SPLIT))?.0;
    let most = config.get_or("mapreduce.input.fileinputformat.split.maxsize", Size(u64::MAX))?.0;
    let least = config.get_or("mapreduce.input.fileinputformat.split.minsize", Size(1))?.0;
    Ok(block.min(most).max(least).max(1))
}

fn subdirectories(config: &Config) -> Result<Subdirectories> {
    let is_on = |key| config.get_or(key, false);
    let skips = is_on("mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs")?
        && !is_on("mapreduce.input.fileinputformat.input.dir.recursive")?;
    Ok(if skips { Subdirectories::Skip } else { Subdirectories::Read })
}

fn is_on_spark(config: &Config) -> Result<bool> {
    let is_set = |key| config.raw(key).is_some();
    match &*config.text(key::ENGINE, "local")?.trim().to_ascii_lowercase() {
        "local" if is_set(key::SPARK_MASTER) && !is_set(key::ENGINE) => {
            Err(config.refuse(key::SPARK_MASTER, "a master needs --engine spark (spillfold.engine)"))
        }
        "local" => Ok(false),
        "spark" if is_set(key::CHECKPOINT_DIR) => {
            Err(config.refuse(key::CHECKPOINT_DIR, "Spark runs failed tasks again itself; leave it out"))
        }
        "spark" => Ok(true),
        _ => Err(config.refuse(key::ENGINE, "choose local or spark")),
    }
}

pub(crate) fn output_codec(config: &Config) -> Result<Option<Codec>> {
    if !config.get_or(key::COMPRESS, false)? {
        return Ok(None);
    }
    let name = config.text(key::CODEC, "org.apache.hadoop.io.compress.DefaultCodec")?;
    Codec::named(name.trim())
        .map(Some)
        .ok_or_else(|| config.refuse(key::CODEC, "choose gzip, zstd, bzip2, xz, lz4, snappy or deflate"))
}

/// Refuses the settings that a job on plain lines would otherwise ignore.
pub(crate) fn check_plain_lines(config: &Config) -> Result<()> {
    let problem = "this job reads plain lines; unset it, or read with `hadoop::TextInput::from_config`";
    if config.raw(key::RECORD_DELIMITER).is_some() {
        Err(config.refuse(key::RECORD_DELIMITER, problem))
    } else if config.get_or(key::MAX_LINE_LENGTH, i32::MAX)? != i32::MAX {
        Err(config.refuse(key::MAX_LINE_LENGTH, problem))
    } else {
        Ok(())
    }
}
