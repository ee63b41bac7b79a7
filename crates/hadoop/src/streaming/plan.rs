//! What the arguments and properties ask for, checked before anything runs.

use std::time::Duration;

use spillfold_engine::{Config, Settings};
use spillfold_error::{Error, Result, Size};

use super::arguments::Arguments;
use super::command::CommandLine;
use super::records::{Cut, Feed};

pub(super) const LINE_LIMIT: &str = "spillfold.streaming.line.limit";
pub(super) const UNREAD_IS_FAILURE: &str = "spillfold.streaming.unread.input.is.failure";
pub(super) const TIMEOUT: &str = "mapreduce.task.timeout";

/// Every task sets aside room for its longest line, so a large budget must not make that huge.
const USUAL_LINE_LIMIT: usize = 32 << 20;

/// The part that a command plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Mapper,
    Combiner,
    Reducer,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mapper => "mapper",
            Self::Combiner => "combiner",
            Self::Reducer => "reducer",
        }
    }

    /// The kind of task that it runs in.
    pub fn phase(self) -> &'static str {
        if self == Self::Reducer { "reduce" } else { "map" }
    }
}

/// A command, and the way to talk to it.
#[derive(Debug)]
pub(super) struct Stage {
    pub role: Role,
    pub command: CommandLine,
    pub feed: Feed,
    pub cut: Cut,
    pub attempts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum InputKind {
    Text,
    KeyValue,
    NLines,
    FixedLength,
    SequenceFile,
    SequenceFileAsText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OutputKind {
    Text,
    SequenceFile,
    Null,
}

const INPUT_FORMATS: [(&str, InputKind); 6] = [
    ("TextInputFormat", InputKind::Text),
    ("KeyValueTextInputFormat", InputKind::KeyValue),
    ("NLineInputFormat", InputKind::NLines),
    ("FixedLengthInputFormat", InputKind::FixedLength),
    ("SequenceFileInputFormat", InputKind::SequenceFile),
    ("SequenceFileAsTextInputFormat", InputKind::SequenceFileAsText),
];
const OUTPUT_FORMATS: [(&str, OutputKind); 3] = [
    ("TextOutputFormat", OutputKind::Text),
    ("SequenceFileOutputFormat", OutputKind::SequenceFile),
    ("NullOutputFormat", OutputKind::Null),
];

/// The rules that every command runs by.
#[derive(Debug)]
pub(super) struct Rules {
    pub timeout: Option<Duration>,
    pub status_is_failure: bool,
    pub unread_is_failure: bool,
    pub line_limit: usize,
    pub reporter_prefix: String,
}

/// A stage that is absent passes its records on as they are.
#[derive(Debug)]
pub(super) struct Plan {
    pub mapper: Option<Stage>,
    pub combiner: Option<Stage>,
    pub reducer: Option<Stage>,
    pub shuffles: bool,
    pub aggregates: bool,
    pub input: InputKind,
    pub output: OutputKind,
    pub rules: Rules,
}

/// The simple name of a class of Hadoop's own.
fn hadoop_class(name: &str) -> Option<&str> {
    name.strip_prefix("org.apache.hadoop.").and_then(|name| name.rsplit('.').next())
}

/// Looks `name` up among the `known` classes, with or without its package.
pub(super) fn choose<T: Copy>(option: &str, name: &str, known: &[(&str, T)]) -> Result<T> {
    let simple = hadoop_class(name).unwrap_or(name);
    known.iter().find(|(class, _)| *class == simple).map(|(_, meaning)| *meaning).ok_or_else(|| {
        let names: Vec<&str> = known.iter().map(|(class, _)| *class).collect();
        Error::Usage(format!(
            "{option} {name} cannot be honoured: spillfold runs no Java, and has only {}",
            names.join(", ")
        ))
    })
}

impl Stage {
    /// The stage that `text` asks for, unless it names Hadoop's class that passes records on.
    fn new(role: Role, text: &str, input: InputKind, config: &Config) -> Result<Option<Self>> {
        let (option, is_mapper) = (format!("-{}", role.name()), role == Role::Mapper);
        // A combiner talks as a reducer does.
        let (identity, talks_as) =
            if is_mapper { ("IdentityMapper", "map") } else { ("IdentityReducer", "reduce") };
        if hadoop_class(text).is_some() {
            return choose(&option, text, &[(identity, ())]).map(|()| None);
        }
        let ignores_key =
            is_mapper && config.get_or("stream.map.input.ignoreKey", input == InputKind::Text)?;
        Ok(Some(Self {
            role,
            command: CommandLine::new(&option, text)?,
            feed: Feed::from_config(config, talks_as, ignores_key)?,
            cut: Cut::from_config(config, talks_as)?,
            attempts: config.get_or(&format!("mapreduce.{}.maxattempts", role.phase()), 1)?.max(1),
        }))
    }
}

impl Rules {
    fn new(config: &Config, settings: &Settings) -> Result<Self> {
        let (timeout, longest) = (config.get_or(TIMEOUT, 0)?, settings.record_limit());
        let line_limit = config.get_or(LINE_LIMIT, Size(longest.min(USUAL_LINE_LIMIT) as u64))?;
        Ok(Self {
            timeout: (timeout > 0).then(|| Duration::from_millis(timeout)),
            status_is_failure: config.get_or("stream.non.zero.exit.is.failure", true)?,
            unread_is_failure: config.get_or(UNREAD_IS_FAILURE, true)?,
            line_limit: line_limit.0.min(longest as u64) as usize,
            reporter_prefix: config.text("stream.stderr.reporter.prefix", "reporter:")?,
        })
    }
}

impl Plan {
    pub fn new(arguments: &Arguments, config: &Config, settings: &Settings) -> Result<Self> {
        let Arguments { mapper, combiner, reducer, input_format, output_format, .. } = arguments;
        let input =
            choose("-inputformat", input_format.as_deref().unwrap_or("TextInputFormat"), &INPUT_FORMATS)?;
        let output =
            choose("-outputformat", output_format.as_deref().unwrap_or("TextOutputFormat"), &OUTPUT_FORMATS)?;
        let is_aggregate = |text: &str| {
            text.eq_ignore_ascii_case("aggregate") || hadoop_class(text) == Some("ValueAggregatorReducer")
        };
        let shuffles = settings.reduces > 0;
        let aggregates = shuffles && reducer.as_deref().is_some_and(is_aggregate);
        let stage = |role, text: &Option<String>| match text {
            Some(text) if role == Role::Mapper || shuffles && !aggregates => {
                Stage::new(role, text, input, config)
            }
            _ => Ok(None),
        };
        Ok(Self {
            mapper: stage(Role::Mapper, mapper)?,
            combiner: stage(Role::Combiner, combiner)?,
            reducer: stage(Role::Reducer, reducer)?,
            shuffles,
            aggregates,
            input,
            output,
            rules: Rules::new(config, settings)?,
        })
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        [&self.mapper, &self.combiner, &self.reducer].into_iter().flatten()
    }

    pub fn stages_mut(&mut self) -> impl Iterator<Item = &mut Stage> {
        [&mut self.mapper, &mut self.combiner, &mut self.reducer].into_iter().flatten()
    }

    /// Whether the map output's keys are the byte offsets of the input.
    pub fn has_offset_keys(&self) -> bool {
        self.mapper.is_none()
            && matches!(self.input, InputKind::Text | InputKind::NLines | InputKind::FixedLength)
    }

    /// Whether the map output has values, which `keyonlytext` takes away.
    pub fn map_has_values(&self) -> bool {
        self.mapper.as_ref().is_none_or(|mapper| mapper.cut.has_values())
    }

    /// Whether the job's output has values.
    pub fn output_has_values(&self) -> bool {
        self.reducer
            .as_ref()
            .map_or(self.aggregates || self.map_has_values(), |reducer| reducer.cut.has_values())
    }
}
