//! What a user could change, where a job's figures show something.

use indicatif::HumanCount;
use spillfold::{Phase, Settings, Size, Summary, Timeline};

/// A shorter job is not worth tuning, and a key with fewer records is not worth a word.
const NOTICEABLE_SECONDS: f64 = 0.5;
const NOTICEABLE_RECORDS: u64 = 100;

pub fn of(summary: &Summary, timeline: &Timeline, settings: &Settings) -> Vec<String> {
    let mut advice = Vec::new();
    if summary.records_rejected > 0 {
        let (bad, all) = (HumanCount(summary.records_rejected), HumanCount(summary.records_in));
        advice
            .push(format!("{bad} of {all} records were bad. The file of --rejects has each with its cause."));
    }
    if let Some((key, count)) = timeline
        .heaviest_keys
        .first()
        .filter(|(_, count)| 3 * count >= timeline.emitted && *count >= NOTICEABLE_RECORDS)
    {
        let which = if key.is_empty() { "The empty key" } else { "One key" };
        let effect = if timeline.shares_keys {
            " All threads share them, so that costs no time."
        } else if summary.combine_output_records > summary.map_output_records / 2
            || summary.combine_input_records == 0
        {
            " One thread gets them all, so more threads will help little."
        } else {
            " They are added up as they are read, so that costs no time."
        };
        advice.push(format!(
            "{which} holds {}% of the records.{effect}",
            (200 * count / timeline.emitted).div_ceil(2)
        ));
    }
    if summary.early_merges > 0 {
        advice.push("There were too many runs to merge at once, so records were written more than once. More --memory would save that.".into());
    } else if summary.spill_bytes > 0 && !settings.on_spark {
        advice.push(format!(
            "{} did not fit in memory and went to {}. Keep --temp-dir on your fastest disk.",
            Size(summary.spill_peak_bytes),
            settings.temp_dir.display()
        ));
    }
    let mappers = timeline.stretches.iter().filter(|stretch| stretch.phase == Phase::Map);
    let used = mappers.map(|stretch| stretch.worker + 1).max().unwrap_or(0);
    if used < settings.threads && summary.elapsed.as_secs_f64() >= NOTICEABLE_SECONDS && !settings.on_spark {
        advice.push(format!(
            "Only {used} of {} threads read the input. Unless that is small, --memory or ulimit -n is too low for more.",
            settings.threads
        ));
    }
    if timeline.reading_in_turn.as_secs_f64() >= NOTICEABLE_SECONDS.max(0.7 * summary.elapsed.as_secs_f64())
        && used > 1
    {
        advice.push("Most of the time went to reading or decompressing, which takes one thread for each input. Several files are read side by side.".into());
    }
    advice
}
