//! The variables that a command finds beside those of this process.

use std::ffi::OsString;
use std::path::Path;

use spillfold_engine::config::old_names;
use spillfold_engine::{Config, SplitInfo};
use spillfold_error::Result;
use spillfold_remote::is_credential;
use spillfold_storage::file_uri;

use super::plan::Role;
use super::task::Identity;
use crate::local_path;

/// Names and values. Of two with one name, the later counts.
pub(super) type Variables = Vec<(String, OsString)>;

pub(super) struct Environment {
    /// What the IDs of the job, its tasks and their attempts share.
    job: String,
    /// The job's properties, under all of their names.
    properties: Variables,
    /// What the user has set for map tasks, and for reduce tasks.
    own: [Variables; 2],
}

/// A path as Hadoop shows it.
pub(super) fn uri(path: &Path) -> OsString {
    local_path(path).map_or(path.into(), |local| file_uri(&local).into())
}

fn add_property(variables: &mut Variables, key: &str, value: impl Into<OsString>) {
    let value = value.into();
    for name in [key].into_iter().chain(old_names(key).map(|name| name as &str)) {
        variables.push((name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), value.clone()));
    }
}

/// Replaces each `$NAME` by this process's variable, as a cluster does in `mapreduce.map.env`.
fn expand(value: &str) -> OsString {
    let mut pieces = value.split('$');
    let mut expanded = OsString::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (name, rest) = piece
            .split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()));
        expanded.push(if name.is_empty() { "$".into() } else { std::env::var_os(name).unwrap_or_default() });
        expanded.push(rest);
    }
    expanded
}

/// The variables that the properties give the tasks of one `phase`.
fn of_phase(config: &Config, phase: &str) -> Result<Variables> {
    let (key, mut variables) = (format!("mapreduce.{phase}.env"), Variables::new());
    let list: Vec<String> = config.get_or(&key, config.get_or("mapred.child.env", Vec::new())?)?;
    variables.extend(
        list.iter()
            .filter_map(|entry| entry.split_once('='))
            .map(|(name, value)| (name.into(), expand(value))),
    );
    for (own_key, name) in
        config.keys().filter_map(|own| Some((own, own.strip_prefix(&key)?.strip_prefix('.')?)))
    {
        variables.push((name.into(), expand(&config.text(own_key, "")?)));
    }
    let added = config.text("stream.addenvironment", "")?;
    variables.extend(
        added
            .split(' ')
            .filter_map(|entry| entry.split_once('='))
            .map(|(name, value)| (name.into(), value.into())),
    );
    Ok(variables)
}

impl Environment {
    pub fn new(config: &Config, from_arguments: &[(String, String)], temp_dir: &Path) -> Result<Self> {
        // They are taken out before any value is expanded, so that no other property can quote one.
        let mut public = config.clone();
        config.keys().filter(|key| is_credential(key)).for_each(|key| _ = public.unset(key));
        let config = &public;
        let (job, mut properties) = (format!("local{}_0001", std::process::id()), Variables::new());
        let longest =
            usize::try_from(config.get_or("stream.jobconf.truncate.limit", -1i64)?).unwrap_or(usize::MAX);
        for key in config.keys() {
            add_property(
                &mut properties,
                key,
                config.text(key, "")?.chars().take(longest).collect::<String>(),
            );
        }
        add_property(&mut properties, "mapreduce.job.id", format!("job_{job}"));
        properties.push(("TMPDIR".into(), temp_dir.into()));
        let mut own = [of_phase(config, "map")?, of_phase(config, "reduce")?];
        for variables in &mut own {
            variables.extend(from_arguments.iter().map(|(name, value)| (name.clone(), value.into())));
        }
        Ok(Self { job, properties, own })
    }

    fn task_name(&self, task: &Identity<'_>) -> String {
        format!("{}_{}_{:06}", self.job, &task.stage.role.phase()[..1], task.number)
    }

    pub fn attempt_id(&self, task: &Identity<'_>, attempt: u32) -> String {
        format!("attempt_{}_{attempt}", self.task_name(task))
    }

    pub fn of_attempt(&self, task: &Identity<'_>, attempt_id: &str, output_dir: &Path) -> Variables {
        let (mut variables, is_map) = (self.properties.clone(), task.stage.role != Role::Reducer);
        let mut add = |key, value: OsString| add_property(&mut variables, key, value);
        add("mapreduce.task.id", format!("task_{}", self.task_name(task)).into());
        add("mapreduce.task.attempt.id", attempt_id.into());
        add("mapreduce.task.partition", task.number.to_string().into());
        add("mapreduce.task.ismap", is_map.to_string().into());
        add("mapreduce.task.output.dir", uri(output_dir));
        if let Some(SplitInfo { path, range, .. }) = &task.split {
            add("mapreduce.map.input.file", uri(path));
            add("mapreduce.map.input.start", range.start.to_string().into());
            add("mapreduce.map.input.length", (range.end - range.start).to_string().into());
        }
        variables.extend_from_slice(&self.own[usize::from(!is_map)]);
        variables
    }
}
