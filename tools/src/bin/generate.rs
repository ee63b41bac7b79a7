//! Writes a seeded input to standard output: `generate KIND MEGABYTES [SEED]`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, megabytes, seed @ ..] = &arguments[..] else {
        return Err("usage: generate KIND MEGABYTES [SEED]".into());
    };
    let (size, seed) = (megabytes.parse::<f64>()? * 1e6, seed.first().map_or(Ok(1), |seed| seed.parse())?);
    Ok(spillfold_tools::generate(kind.parse()?, size as u64, seed, &mut std::io::stdout().lock())?)
}
