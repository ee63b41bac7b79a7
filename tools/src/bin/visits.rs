//! Serde keys and values, for the benchmarks: `visits IN OUT` reads `user,seconds,page`, and gives each
//! user and hour with its number of clicks and its greatest page.

use serde::{Deserialize, Serialize};
use spillfold::{BadRecord, Serde};

#[derive(Clone, Serialize, Deserialize)]
struct Visit {
    user: String,
    hour: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    seconds: u64,
    page: String,
}

fn parse(line: &str) -> Option<(Visit, Click)> {
    let mut cells = line.splitn(3, ',');
    let (user, seconds, page) = (cells.next()?, cells.next()?.parse().ok()?, cells.next()?);
    Some((Visit { user: user.into(), hour: seconds / 3600 }, Click { seconds, page: page.into() }))
}

fn main() -> std::process::ExitCode {
    spillfold::main(|job| {
        job.map(|line, out| {
            let (visit, click) =
                parse(line.text()?).ok_or_else(|| BadRecord("expected user,seconds,page".into()))?;
            out.emit(Serde(&visit), Serde(&click));
            Ok(())
        })
        .reduce(|visit, clicks, out| {
            let (mut count, mut greatest) = (0u64, None);
            while let Some(click) = clicks.try_next()? {
                count += 1;
                greatest = greatest.max(Some(click.page));
            }
            out.write(&visit.user, (visit.hour, count, &greatest.unwrap_or_default()));
            Ok(())
        })
        .run()
    })
}
