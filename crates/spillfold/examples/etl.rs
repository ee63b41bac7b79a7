//! spillfold inside a program of its own: `etl CLICKS.jsonl CUSTOMERS.csv OUT`.
//!
//! The first job cleans the clicks, joins them to their customers and cuts them into sessions. It writes
//! the named outputs `sessions` and `strangers`, and streams its sessions to a second job, which totals
//! them by landing page. A sorter ranks the pages. All three share one pool and one memory budget.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use spillfold::{BadRecord, Input, Job, Line, Ready, Records, Serde, SharedBudget, Source};
use spillfold::{Emitter, TaskResult, Typed, fold};

/// A longer pause, in seconds, ends a session.
const GAP: u64 = 30 * 60;

/// What the first job hands to the second: each customer's sessions.
const SESSIONS: Typed<String, Serde<Session>> = Typed::new();

#[derive(Deserialize)]
struct Click {
    customer: String,
    time: u64,
    url: String,
    #[serde(default)]
    robot: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Session {
    name: String,
    landing_page: String,
    start: u64,
    end: u64,
    clicks: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Totals {
    sessions: u64,
    seconds: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("the customers {0} and {1} have one id")]
struct DuplicateId(String, String);

/// Keys are a customer's id and the time of a click. The customer's own row has no time, so it comes
/// first, and its value is the name where a click's is the page.
type Out<'a> = Emitter<'a, (String, Option<u64>), String>;

fn read_customer(line: Line, out: &mut Out) -> TaskResult {
    let mut cells = line.text()?.split(',');
    let (id, name) = cells.next().zip(cells.next()).ok_or("expected an id and a name")?;
    if line.offset > 0 {
        out.emit((id, None::<u64>), name);
    }
    Ok(())
}

fn clean_click(line: Line, out: &mut Out) -> TaskResult {
    let click: Click = serde_json::from_slice(&line).map_err(BadRecord::from_cause)?;
    if click.robot {
        out.count("clicks", "of robots", 1);
        return Ok(());
    }
    let path = click.url.split(['?', '#']).next().unwrap_or_default();
    let page = format!("/{}", path.trim_matches('/').to_lowercase());
    out.emit((click.customer.trim().to_lowercase(), Some(click.time)), page);
    Ok(())
}

/// The first job. Neither the customers nor one customer's clicks need to fit in memory.
fn build_sessions(mut job: Job<'_>, clicks: Source, customers: Source) -> spillfold::Result<Ready<'_>> {
    let sessions = job.named_output::<(), Serde<Session>>("sessions")?;
    let strangers = job.named_output::<String, (u64, String)>("strangers")?;
    let inputs = [Input::new([customers]).map(read_customer), Input::new([clicks]).map(clean_click)];
    Ok(job.map_inputs(inputs).group_by_first().reduce(move |(id, _), rows, out| {
        let end = |session: Session, out: &mut spillfold::Context| {
            out.emit_to(SESSIONS, id, Serde(&session));
            out.write_to(&sessions, (), session);
        };
        let (mut name, mut open) = (None::<String>, None::<Session>);
        while let Some(((_, time), text)) = rows.try_next_with_key()? {
            match (time, &name) {
                (None, None) => name = Some(text.into()),
                (None, Some(name)) => return Err(DuplicateId(name.clone(), text.into()).into()),
                (Some(time), None) => out.write_to(&strangers, id, (time, text)),
                (Some(time), Some(name)) => {
                    if let Some(session) = open.take_if(|session| time - session.end > GAP) {
                        end(session, out);
                    }
                    let session = open.get_or_insert_with(|| Session {
                        name: name.clone(),
                        landing_page: text.into(),
                        start: time,
                        end: time,
                        clicks: 0,
                    });
                    (session.end, session.clicks) = (time, session.clicks + 1);
                }
            }
        }
        open.into_iter().for_each(|session| end(session, out));
        Ok(())
    }))
}

/// The second job.
fn total_by_page(
    job: Job<'_>,
    sessions: Records<String, Serde<Session>>,
) -> spillfold::Result<Records<String, Serde<Totals>>> {
    job.map_records(sessions, |_, session, out| {
        out.emit(session.landing_page, Serde(&Totals { sessions: 1, seconds: session.end - session.start }));
        Ok(())
    })
    .fold(fold::commutative(|Serde(total): &mut Serde<Totals>, Serde(more)| {
        total.sessions += more.sessions;
        total.seconds += more.seconds;
    }))
    .results()
}

fn run(clicks: &str, customers: &str, output: &str, report: &mut impl Write) -> TaskResult {
    let pool = std::sync::Arc::new(rayon::ThreadPoolBuilder::new().build()?);
    let budget = SharedBudget::new("256M", 2)?;
    let job = |name: &'static str| {
        Job::default().within(&budget).pool(pool.clone()).on_progress(move |progress| {
            eprintln!("{name}: {:?}, {} bytes", progress.phase, progress.done);
        })
    };

    let first = job("sessions").output(output).on_rejected(|bad| {
        eprintln!("skipped {}: {}", bad.place, bad.cause);
        Ok(())
    });
    let first = build_sessions(first, clicks.into(), customers.into())?;
    let pages = std::thread::scope(|scope| total_by_page(job("pages"), first.stream(scope, SESSIONS)?));
    let pages = match pages.map_err(spillfold::Error::downcast::<DuplicateId>) {
        Ok(pages) => pages,
        Err(Ok(duplicate)) => return Err(format!("{duplicate}; export {customers} again").into()),
        Err(Err(other)) => return Err(other.into()),
    };

    let mut ranking = job("ranking").sorter()?;
    for page in pages {
        let (page, Serde(totals)) = page?;
        ranking.push(Reverse(totals.sessions), (page, totals.seconds / totals.sessions))?;
    }
    for rank in ranking.finish()? {
        let (Reverse(sessions), (page, seconds)) = rank?;
        writeln!(report, "{page}: {sessions} sessions, {seconds} s on average")?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let [clicks, customers, output] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        eprintln!("usage: etl CLICKS.jsonl CUSTOMERS.csv OUT");
        return ExitCode::from(2);
    };
    if let Err(error) = run(clicks, customers, output, &mut io::stdout()) {
        eprintln!("etl: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(lines: &'static str) -> Source {
        Source::reader("test", lines.as_bytes())
    }

    #[test]
    fn clicks_are_cleaned_and_robots_counted() {
        let clicks = r#"{"customer":" C1","time":5,"url":"/Docs/?q=1"}
                        {"customer":"c1","time":6,"url":"/","robot":true}"#;
        let (emitted, job) = Job::default().input(text(clicks)).map(clean_click).capture_emitted().unwrap();
        assert_eq!(emitted, [(("c1".into(), Some(5)), "/docs".into())]);
        assert_eq!(job.summary.counters.get("clicks", "of robots"), 1);
    }

    #[test]
    fn a_pause_ends_a_session_and_strangers_are_set_aside() {
        let clicks = r#"{"customer":"a","time":3601,"url":"/c"}
                        {"customer":"b","time":7,"url":"/"}
                        {"customer":"a","time":1800,"url":"/b"}
                        {"customer":"a","time":0,"url":"/a"}"#;
        let job = build_sessions(Job::default(), text(clicks), text("id,name\na,Ann")).unwrap();
        let (sessions, job) = job.capture_results(SESSIONS).unwrap();
        let spans: Vec<_> =
            sessions.iter().map(|(_, Serde(s))| (&*s.landing_page, s.end, s.clicks)).collect();
        assert_eq!(spans, [("/a", 1800, 2), ("/c", 3601, 1)]);
        assert_eq!(job.text("strangers-r-00000"), "b\t7\t/\n");
    }

    #[test]
    fn the_samples_go_through_all_three_steps() {
        let (dir, mut report) = (tempfile::tempdir().unwrap(), Vec::new());
        let sample = |name| format!("{}/../../datasets/{name}", env!("CARGO_MANIFEST_DIR"));
        let scratch = |name| format!("{}/{name}", dir.path().display());
        run(&sample("clicks.jsonl"), &sample("customers.csv"), &scratch("out"), &mut report).unwrap();
        assert_eq!(
            String::from_utf8(report).unwrap(),
            "/docs: 2 sessions, 20 s on average\n/: 1 sessions, 60 s on average\n/prices: 1 sessions, 500 s on average\n"
        );
        let output = |name| std::fs::read_to_string(dir.path().join("out").join(name)).unwrap();
        assert_eq!(output("sessions-r-00000").lines().count(), 4);
        assert_eq!(output("strangers-r-00000"), "c4\t300\t/\n");

        std::fs::write(scratch("twice.csv"), "id,name\nc1,Ann\nc1,Bob\n").unwrap();
        let error = run(&sample("clicks.jsonl"), &scratch("twice.csv"), &scratch("failed"), &mut io::sink());
        assert!(error.unwrap_err().to_string().starts_with("the customers Ann and Bob have one id; export "));
        assert!(!dir.path().join("failed").exists());
    }
}
