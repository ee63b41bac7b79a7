//! A job's counts under Hadoop's names.

use spillfold_engine::{Counters, Summary};

/// The name by which a program asks for a group or a counter, and the one that Hadoop's log shows.
type Names = (&'static str, &'static str);

const TASK: Names = ("org.apache.hadoop.mapreduce.TaskCounter", "Map-Reduce Framework");
const INPUT: Names =
    ("org.apache.hadoop.mapreduce.lib.input.FileInputFormatCounter", "File Input Format Counters");
const OUTPUT: Names =
    ("org.apache.hadoop.mapreduce.lib.output.FileOutputFormatCounter", "File Output Format Counters");

fn standard(summary: &Summary) -> [(Names, Names, u64); 11] {
    // Without a shuffle the mappers write the output, and no reducer does.
    let reduce_output = if summary.reduce_input_groups == 0 { 0 } else { summary.records_out };
    [
        (TASK, ("MAP_INPUT_RECORDS", "Map input records"), summary.records_in),
        (TASK, ("MAP_OUTPUT_RECORDS", "Map output records"), summary.map_output_records),
        (TASK, ("MAP_OUTPUT_BYTES", "Map output bytes"), summary.map_output_bytes),
        (TASK, ("COMBINE_INPUT_RECORDS", "Combine input records"), summary.combine_input_records),
        (TASK, ("COMBINE_OUTPUT_RECORDS", "Combine output records"), summary.combine_output_records),
        (TASK, ("REDUCE_INPUT_GROUPS", "Reduce input groups"), summary.reduce_input_groups),
        (TASK, ("REDUCE_INPUT_RECORDS", "Reduce input records"), summary.reduce_input_records),
        (TASK, ("REDUCE_OUTPUT_RECORDS", "Reduce output records"), reduce_output),
        (TASK, ("SPILLED_RECORDS", "Spilled Records"), summary.spilled_records),
        (INPUT, ("BYTES_READ", "Bytes Read"), summary.bytes_read),
        (OUTPUT, ("BYTES_WRITTEN", "Bytes Written"), summary.bytes_written),
    ]
}

/// Hadoop's standard counters for a finished job, by the class of their group and their constant's
/// name, such as `org.apache.hadoop.mapreduce.TaskCounter` and `MAP_INPUT_RECORDS`.
pub fn standard_counters(summary: &Summary) -> Counters {
    let mut counters = Counters::default();
    standard(summary)
        .into_iter()
        .for_each(|(group, name, count)| counters.add(group.0, name.0, count as i64));
    counters
}

/// The standard counters and the job's own, laid out as in Hadoop's log, where scripts look for
/// lines such as `Map input records=6`.
pub fn counters_report(summary: &Summary) -> String {
    let standard = standard(summary).map(|(group, name, count)| (group.1, name.1, count as i64));
    let all: Vec<_> = standard.into_iter().chain(summary.counters.iter()).collect();
    let mut report = format!("Counters: {}\n", all.len());
    for group in all.chunk_by(|a, b| a.0 == b.0) {
        report += &format!("\t{}\n", group[0].0);
        report.extend(group.iter().map(|(_, name, count)| format!("\t\t{name}={count}\n")));
    }
    report
}
