//! `--report`: one page, with nothing outside it, that shows how a job went.

mod advice;
mod charts;

use std::fmt::{self, Write};
use std::path::Path;

use indicatif::HumanCount;
use spillfold::{Error, Job, Phase, Profile, Result, Settings, Size, Summary, Timeline};

const STYLE: &str = include_str!("report/style.css");

/// Watches a job, to write its report afterwards.
pub struct Report {
    profile: Profile,
    settings: Settings,
}

impl Report {
    pub fn follow(job: Job<'_>) -> Result<(Job<'_>, Self)> {
        let (profile, settings) = (Profile::new(), job.settings()?);
        Ok((job.profiled(&profile), Self { profile, settings }))
    }

    /// `title` names the job. It holds no setting, since one may be a credential.
    pub fn write(&self, title: &str, summary: &Summary, path: &Path) -> Result<()> {
        let mut page = String::new();
        self.page(title, summary, &self.profile.timeline(), &mut page).expect("a string takes any text");
        std::fs::write(path, page).map_err(Error::io("write", path))
    }

    fn page(&self, title: &str, summary: &Summary, timeline: &Timeline, page: &mut String) -> fmt::Result {
        let title = text(title.as_bytes());
        write!(
            page,
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n<meta name=viewport content='width=device-width'>\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{title}</title>\n<style>\n{STYLE}</style>\n<h1>{title}</h1>\n"
        )?;
        let budget = self.settings.memory as u64;
        write_headline(summary, budget, page)?;
        let advice = advice::of(summary, timeline, &self.settings);
        if !advice.is_empty() {
            writeln!(page, "<h2>Advice</h2>\n<ul id=advice>")?;
            advice.iter().try_for_each(|line| writeln!(page, "<li>{}", text(line.as_bytes())))?;
            writeln!(page, "</ul>")?;
        }
        charts::write(timeline, budget, page)?;

        writeln!(page, "<div class=tables>\n<section>\n<h2>Heaviest keys</h2>")?;
        write_keys(timeline, page)?;
        writeln!(page, "<h2>Work</h2>")?;
        write_work(timeline, page)?;
        writeln!(page, "</section>\n<section>\n<h2>Counters</h2>")?;
        write_counters(summary, page)?;
        writeln!(page, "</section>\n</div>")
    }
}

fn write_headline(summary: &Summary, budget: u64, page: &mut String) -> fmt::Result {
    let (seconds, peak) = (summary.elapsed.as_secs_f64(), spillfold_memory::system::peak_resident() as u64);
    writeln!(page, "<dl id=headline>")?;
    for (name, value) in [
        ("Records in", HumanCount(summary.records_in).to_string()),
        ("Records out", HumanCount(summary.records_out).to_string()),
        ("Time", format!("{seconds:.2} s")),
        ("Rate", format!("{}/s", Size((summary.bytes_read as f64 / seconds) as u64))),
        ("Peak memory", format!("{} of {}", Size(peak), Size(budget))),
        ("Spilled", Size(summary.spill_bytes).to_string()),
    ] {
        writeln!(page, "<div><dt>{name}<dd>{value}</div>")?;
    }
    writeln!(page, "</dl>")
}

fn write_keys(timeline: &Timeline, page: &mut String) -> fmt::Result {
    if timeline.heaviest_keys.is_empty() {
        return writeln!(page, "<p>No key stands out.");
    }
    writeln!(page, "<table id=keys>\n<tr><th>Key<th>Sent<th>Share")?;
    for (key, count) in &timeline.heaviest_keys {
        let (key, share) = (text(key), 100.0 * *count as f64 / timeline.emitted as f64);
        writeln!(page, "<tr><td class=key>{key}<td>{}<td>{share:.1}%", HumanCount(*count))?;
    }
    writeln!(
        page,
        "</table>\n<p class=note>Of the {} records that were sent to be sorted; past 50,000, from a sample. \
         A row may send several, such as one more for each median.",
        HumanCount(timeline.emitted)
    )
}

/// The time that all workers together spent in a phase.
fn seconds_in(timeline: &Timeline, phase: Phase) -> f64 {
    let own = timeline.stretches.iter().filter(|stretch| stretch.phase == phase && !stretch.is_sorting);
    own.map(|stretch| (stretch.time.end - stretch.time.start).as_secs_f64()).sum()
}

fn write_work(timeline: &Timeline, page: &mut String) -> fmt::Result {
    writeln!(page, "<table id=work>\n<tr><th>Phase<th>All workers<th>One at a time")?;
    let commit = seconds_in(timeline, Phase::Commit);
    for (name, all, serial) in [
        ("Reading and sorting", seconds_in(timeline, Phase::Map), timeline.reading_in_turn.as_secs_f64()),
        ("Merging early", seconds_in(timeline, Phase::Merge), 0.0),
        ("Merging and writing", seconds_in(timeline, Phase::Reduce), timeline.writing.as_secs_f64()),
        ("Committing", commit, commit),
    ] {
        if all > 0.0 {
            writeln!(page, "<tr><td>{name}<td>{all:.3} s<td>{serial:.3} s")?;
        }
    }
    writeln!(
        page,
        "</table>\n<p class=note>Workers take turns to read a stream and to write a file. More threads do not shorten that."
    )
}

fn write_counters(summary: &Summary, page: &mut String) -> fmt::Result {
    writeln!(page, "<table id=counters>")?;
    for (name, count) in summary.built_in() {
        writeln!(page, "<tr><td>{name}<td>{}", HumanCount(count))?;
    }
    for (group, name, count) in summary.counters.iter() {
        let (name, sign) = (text(format!("{group}: {name}").as_bytes()), if count < 0 { "-" } else { "" });
        writeln!(page, "<tr><td>{name}<td>{sign}{}", HumanCount(count.unsigned_abs()))?;
    }
    writeln!(page, "</table>")
}

/// Any bytes as text of the page. Control characters, and those that turn the direction of writing, are spelled out.
fn text(bytes: &[u8]) -> String {
    let shown = |char: char| match char {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", u32::from(char)),
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char.escape_unicode().to_string(),
        _ if char.is_control() => char.escape_default().to_string(),
        _ => char.into(),
    };
    String::from_utf8_lossy(bytes).chars().map(shown).collect()
}
