//! The command line of `mapred streaming`.

use std::iter::Peekable;

use spillfold_engine::{Config, key};
use spillfold_error::{Error, Result};

use crate::GenericOptions;
use crate::options::needs_value;

/// The options that are not spellings of properties.
#[derive(Debug, Default)]
pub(super) struct Arguments {
    /// Each is a list of paths.
    pub inputs: Vec<String>,
    pub output: String,
    pub mapper: Option<String>,
    pub combiner: Option<String>,
    pub reducer: Option<String>,
    pub input_format: Option<String>,
    pub output_format: Option<String>,
    pub partitioner: Option<String>,
    pub environment: Vec<(String, String)>,
}

/// Takes the values of an option that can have several.
fn several(option: &str, rest: &mut Peekable<impl Iterator<Item = String>>) -> Result<Vec<String>> {
    let values: Vec<String> = std::iter::from_fn(|| rest.next_if(|next| !next.starts_with('-'))).collect();
    if values.is_empty() { Err(needs_value(option)) } else { Ok(values) }
}

/// Takes the value of an option that may be repeated only with the same one.
fn set_once(slot: &mut Option<String>, option: &str, value: Option<String>) -> Result<()> {
    match slot.replace(value.ok_or_else(|| needs_value(option))?) {
        Some(first) if Some(&first) != slot.as_ref() => {
            Err(Error::Usage(format!("{option} is given twice; keep one")))
        }
        _ => Ok(()),
    }
}

/// The name and value of a `-cmdenv`.
fn variable(definition: &str) -> Result<(String, String)> {
    match definition.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err(Error::Usage(format!("-cmdenv takes NAME=VALUE, not {definition:?}"))),
    }
}

/// The options that set properties, over any `-D`.
#[derive(Default)]
struct Overrides {
    reduces: Option<String>,
    io: Option<String>,
    is_lazy: bool,
}

impl Overrides {
    fn apply(self, config: &mut Config) -> Result<()> {
        if let Some(count) = self.reduces {
            let refusal = |_| Error::Usage(format!("-numReduceTasks takes a number from 0, not {count:?}"));
            config.set(key::REDUCES, count.parse::<u32>().map_err(refusal)?);
        }
        if let Some(io) = &self.io {
            for end in ["map.input", "map.output", "reduce.input", "reduce.output"] {
                config.set(&format!("stream.{end}"), io);
            }
        }
        if self.is_lazy {
            config.set(key::LAZY_OUTPUT, true);
        }
        Ok(())
    }
}

impl Arguments {
    /// What the job does, whatever its input and output.
    pub fn purpose(&self) -> String {
        let Self { mapper, combiner, reducer, input_format, output_format, partitioner, environment, .. } =
            self;
        format!("{:?} {environment:?}", [mapper, combiner, reducer, input_format, output_format, partitioner])
    }

    pub fn parse(
        mut generic: GenericOptions,
        arguments: impl Iterator<Item = String>,
    ) -> Result<(Self, Config)> {
        let (mut parsed, mut rest) = (Self::default(), arguments.peekable());
        let (mut output, mut overrides) = (None, Overrides::default());
        while let Some(option) = rest.next() {
            if generic.accept(&option, || rest.next())? {
                continue;
            }
            let mut once = |slot: &mut Option<String>| set_once(slot, &option, rest.next());
            let mut stands_for = |successor: &str, values: Vec<String>| {
                values.into_iter().try_for_each(|value| generic.accept(successor, || Some(value)).map(drop))
            };
            match option.strip_prefix("--").or(option.strip_prefix('-')).unwrap_or_default() {
                "output" => once(&mut output)?,
                "mapper" => once(&mut parsed.mapper)?,
                "combiner" => once(&mut parsed.combiner)?,
                "reducer" => once(&mut parsed.reducer)?,
                "numReduceTasks" => once(&mut overrides.reduces)?,
                "inputformat" => once(&mut parsed.input_format)?,
                "outputformat" => once(&mut parsed.output_format)?,
                "partitioner" => once(&mut parsed.partitioner)?,
                "io" => once(&mut overrides.io)?,
                "lazyOutput" => overrides.is_lazy = true,
                "input" => parsed.inputs.extend(several(&option, &mut rest)?),
                "cmdenv" => {
                    parsed.environment.push(variable(&rest.next().ok_or_else(|| needs_value(&option))?)?)
                }
                // These are paths, where `-files` takes URIs.
                "file" => {
                    let escape = |path: &String| path.replace('%', "%25").replace(',', "%2C");
                    stands_for("-files", several(&option, &mut rest)?.iter().map(escape).collect())?;
                }
                "cacheFile" => stands_for("-files", several(&option, &mut rest)?)?,
                "cacheArchive" => stands_for("-archives", several(&option, &mut rest)?)?,
                "jobconf" => stands_for("-D", several(&option, &mut rest)?)?,
                "dfs" => stands_for("-fs", several(&option, &mut rest)?)?,
                "additionalconfspec" => stands_for("-conf", several(&option, &mut rest)?)?,
                // None of these changes the result.
                "mapdebug" | "reducedebug" => once(&mut None)?,
                "verbose" | "debug" | "background" => {}
                "inputreader" => {
                    let class = rest.next().unwrap_or_default();
                    return Err(Error::Usage(format!(
                        "-inputreader {class} cannot be honoured: spillfold runs no Java; try -D {}=END",
                        key::RECORD_DELIMITER
                    )));
                }
                "" => {
                    return Err(Error::Usage(format!(
                        "{option:?} belongs to no option; quote a command that has spaces"
                    )));
                }
                _ => return Err(Error::Usage(format!("there is no option {option}; -help lists them"))),
            }
        }
        let output = output.filter(|_| !parsed.inputs.is_empty());
        parsed.output =
            output.ok_or_else(|| Error::Usage("-input and -output are required; -help says more".into()))?;

        if parsed.reducer.take_if(|reducer| reducer == "NONE").is_some() {
            overrides.reduces = Some("0".into());
        }
        let mut config = generic.load()?;
        overrides.apply(&mut config)?;
        Ok((parsed, config))
    }
}

/// Cuts a list of paths at the commas that are outside a glob's braces.
pub(super) fn paths(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    list.split(move |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth <= 0
    })
}
