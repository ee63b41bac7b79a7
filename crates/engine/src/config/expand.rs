//! `${name}` in configuration values, by Hadoop's rules.

use std::env;
use std::ops::Range;

use super::Config;

/// Hadoop's limit. Each substitution copies one unexpanded value, so this also bounds the size.
const MOST_SUBSTITUTIONS: usize = 20;

/// Expands from the left, innermost first. An unknown name stays, with everything to its right.
pub(super) fn expand(config: &Config, raw: &str) -> Result<String, String> {
    let mut text = raw.to_owned();
    for _ in 0..MOST_SUBSTITUTIONS {
        let Some(place) = first_variable(&text) else { return Ok(text) };
        let Some(value) = look_up(config, &text[place.start + 2..place.end - 1]) else { return Ok(text) };
        if value.contains(&text[place.clone()]) {
            return Ok(raw.into());
        }
        text.replace_range(place, &value);
    }
    Err(format!("it needs {MOST_SUBSTITUTIONS} or more ${{...}} substitutions; check for a loop"))
}

fn first_variable(text: &str) -> Option<Range<usize>> {
    text.match_indices("${").find_map(|(start, _)| {
        let len = text[start + 2..].find([' ', '$', '}']).filter(|len| *len > 0)?;
        text[start + 2 + len..].starts_with('}').then_some(start..start + len + 3)
    })
}

fn look_up(config: &Config, name: &str) -> Option<String> {
    let from_environment = name.strip_prefix("env.").and_then(|name| match name.split_once('-') {
        Some((name, default)) => {
            let (name, keeps_empty) = name.strip_suffix(':').map_or((name, true), |name| (name, false));
            Some(
                env::var(name)
                    .ok()
                    .filter(|value| keeps_empty || !value.is_empty())
                    .unwrap_or(default.into()),
            )
        }
        None => env::var(name).ok(),
    });
    // The Java system properties that site files commonly use.
    let from_system = || match name {
        "user.name" => env::var("USER").or(env::var("LOGNAME")).ok(),
        "user.home" => env::var("HOME").ok(),
        "user.dir" => env::current_dir().ok().map(|dir| dir.display().to_string()),
        "java.io.tmpdir" => Some("/tmp".into()),
        _ => None,
    };
    from_environment.or_else(from_system).or_else(|| config.raw(name).map(Into::into))
}
