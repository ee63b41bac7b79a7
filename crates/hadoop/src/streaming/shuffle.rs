//! How the map output is ordered and partitioned.

use std::path::PathBuf;

use spillfold_engine::Job;
use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::{hash_bytes, partition_of_hash};
use spillfold_split::Extent;

use super::key_fields::{KeyFields, java_hash};
use super::plan::{Plan, choose};
use crate::SequenceFileInput;
use crate::options::COMPARATOR;
use crate::sample::visit;
use crate::uri::{for_storage, shipped_as};

pub(super) const PARTITIONER: &str = "mapred.partitioner.class";
const CUTS_FILE: &str = "mapreduce.totalorderpartitioner.path";

/// The order of keys: by their bytes, or by fields.
#[derive(Debug)]
pub(super) struct Order(Option<KeyFields>);

impl Order {
    pub fn new(job: &Job<'_>, plan: &Plan) -> Result<Self> {
        let config = job.config();
        let known = [("KeyFieldBasedComparator", true), ("Text$Comparator", false)];
        let class = config.get::<String>(COMPARATOR)?;
        Ok(Self(match class.map(|class| choose(COMPARATOR, class.trim(), &known)).transpose()? {
            Some(true) => KeyFields::from_config(config, "mapreduce.partition.keycomparator.options")?,
            None if plan.has_offset_keys() => Some(KeyFields::whole_number(config)?),
            _ => None,
        }))
    }

    /// The bytes that sort as `key` should.
    #[inline(always)]
    pub fn sort_key<'k>(&self, key: &'k [u8], scratch: &'k mut Bytes) -> &'k [u8] {
        let Some(fields) = &self.0 else { return key };
        scratch.clear();
        fields.encode(key, scratch);
        scratch
    }

    /// The key that a sort key was made from.
    #[inline(always)]
    pub fn key<'k>(&self, sort_key: &'k [u8]) -> &'k [u8] {
        self.0.as_ref().map_or(sort_key, |fields| fields.decode(sort_key))
    }
}

/// Hadoop's partitioners.
#[derive(Debug)]
pub(super) enum Partitioner {
    /// `HashPartitioner` on `Text`, and on `LongWritable`.
    Text,
    Offset,
    /// `KeyFieldBasedPartitioner` without options, and with them.
    JavaString,
    Fields(KeyFields),
    /// `TotalOrderPartitioner`
    Cuts(Vec<Vec<u8>>),
}

impl Partitioner {
    pub fn new(job: &Job<'_>, plan: &Plan, class: Option<&str>) -> Result<Self> {
        type New = fn(&Job<'_>, &Plan) -> Result<Partitioner>;
        let known: [(&str, New); 3] = [
            ("HashPartitioner", |_, plan| Ok(if plan.has_offset_keys() { Self::Offset } else { Self::Text })),
            ("KeyFieldBasedPartitioner", |job, _| Self::by_fields(job)),
            ("TotalOrderPartitioner", Self::by_cuts),
        ];
        let configured = job.config().text(PARTITIONER, "HashPartitioner")?;
        choose("-partitioner", class.unwrap_or(configured.trim()), &known)?(job, plan)
    }

    fn by_fields(job: &Job<'_>) -> Result<Self> {
        let fields = match job.config().get_or("num.key.fields.for.partition", 0)? {
            0 => KeyFields::from_config(job.config(), "mapreduce.partition.keypartitioner.options")?,
            count => Some(KeyFields::leading(job.config(), count)?),
        };
        Ok(fields.map_or(Self::JavaString, Self::Fields))
    }

    fn by_cuts(job: &Job<'_>, plan: &Plan) -> Result<Self> {
        const NATURAL: &str = "mapreduce.totalorderpartitioner.naturalorder";
        let (config, partitions) = (job.config(), job.settings()?.reduces as usize);
        if !config.get_or(NATURAL, true)? || plan.has_offset_keys() {
            return Err(Error::Usage(format!(
                "TotalOrderPartitioner needs text keys here, and {NATURAL}=true"
            )));
        }
        if partitions <= 1 {
            return Ok(Self::Cuts(Vec::new()));
        }
        let name = config.text(CUTS_FILE, "_partition.lst")?;
        let shipped = shipped_as(config, &name)?.map(|path| for_storage(config, &path)).transpose()?;
        let listing = job.list(&[shipped.unwrap_or(PathBuf::from(&name)).into()])?;
        // The memory for blocks is needed only now, so it is not set aside in the job itself.
        let (format, mut cuts) = (SequenceFileInput::new(&mut job.sibling())?, Vec::new());
        for file in listing.files() {
            job.peek(|reading| {
                visit(reading, &format, &file, &Extent::Whole, |_, (key, _)| {
                    cuts.push(key.bytes()?.to_vec());
                    Ok(cuts.len() < partitions)
                })
            })?;
        }
        if cuts.len() + 1 != partitions || !cuts.is_sorted_by(|a, b| a < b) {
            let problem =
                format!("for {partitions} reducers, {name} must hold one fewer keys, each above the last");
            return Err(config.refuse(CUTS_FILE, problem));
        }
        Ok(Self::Cuts(cuts))
    }

    #[inline]
    pub fn partition(&self, key: &[u8], partitions: u32) -> u32 {
        // The key-field partitioner sees the key as a Java string, in which bad UTF-8 has been replaced.
        let text = || String::from_utf8_lossy(key);
        let hash = match self {
            Self::Text => hash_bytes(key),
            Self::Offset => text().parse::<u64>().unwrap_or(0) as i32,
            Self::JavaString => java_hash(text().encode_utf16().map(i32::from)),
            Self::Fields(fields) if key.is_ascii() => fields.hash(key),
            Self::Fields(fields) => fields.hash(text().as_bytes()),
            Self::Cuts(cuts) => return cuts.partition_point(|cut| **cut <= *key) as u32,
        };
        partition_of_hash(hash, partitions)
    }
}
