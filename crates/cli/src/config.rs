//! A command's configuration: `-D`, and over that the flags that stand for keys.

use spillfold::storage::DEFAULT_FS;
use spillfold::{Config, Result, key};

use crate::arguments::{Output, Resources};

/// The engine's keys that a command heeds. Any other is taken for a typo.
const KNOWN: [&str; 14] = [
    key::MEMORY,
    key::THREADS,
    key::TEMP_DIR,
    key::SPLIT_SIZE,
    key::BUFFER_SIZE,
    key::FAN_IN,
    key::SPILL_COMPRESSION,
    key::OVERWRITE,
    key::CHECKPOINT_DIR,
    key::CHECKPOINT_PROGRAM,
    key::ENGINE,
    key::SPARK_MASTER,
    key::SPARK_TASK_SIZE,
    key::SPARK_WORK_DIR,
];

pub fn of(resources: Resources, output: &Output) -> Result<Config> {
    let mut config = Config::new();
    resources.definitions.iter().try_for_each(|definition| config.define(definition).map(drop))?;
    // A command's paths are local unless they have a scheme.
    config.unset(DEFAULT_FS);
    let overwrite = output.overwrite.then(|| "true".to_owned());
    let flags = [
        (key::MEMORY, resources.memory),
        (key::THREADS, resources.threads),
        (key::TEMP_DIR, resources.temp_dir),
        (key::OVERWRITE, overwrite),
        (key::CHECKPOINT_DIR, resources.checkpoint),
        (key::ENGINE, resources.engine),
        (key::SPARK_MASTER, resources.master),
    ];
    for (key, value) in flags {
        if let Some(value) = value {
            config.set(key, value);
        }
    }
    if let Some(unknown) = config.keys().find(|key| key.starts_with("spillfold.") && !KNOWN.contains(key)) {
        return Err(
            config.refuse(unknown, format!("there is no such setting; there are {}", KNOWN.join(", ")))
        );
    }
    if config.get_or(key::REDUCES, 1)? != 1 {
        return Err(
            config.refuse(key::REDUCES, "commands write one ordered result on all threads, so leave it out")
        );
    }
    Ok(config)
}
