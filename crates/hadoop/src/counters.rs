//! A job's counts under Hadoop's names.

use spillfold_engine::{Counters, Summary};

const TASK: &str = "org.apache.hadoop.mapreduce.TaskCounter";
const INPUT: &str = "org.apache.hadoop.mapreduce.lib.input.FileInputFormatCounter";
const OUTPUT: &str = "org.apache.hadoop.mapreduce.lib.output.FileOutputFormatCounter";

/// Hadoop's standard counters for a finished job, by the class of their group and their constant's
/// name, such as `org.apache.hadoop.mapreduce.TaskCounter` and `MAP_INPUT_RECORDS`.
pub fn standard_counters(summary: &Summary) -> Counters {
    // Without a shuffle the mappers write the output, and no reducer does.
    let reduce_output = if summary.reduce_input_groups == 0 { 0 } else { summary.records_out };
    let mut counters = Counters::default();
    for (group, name, count) in [
        (TASK, "MAP_INPUT_RECORDS", summary.records_in),
        (TASK, "MAP_OUTPUT_RECORDS", summary.map_output_records),
        (TASK, "MAP_OUTPUT_BYTES", summary.map_output_bytes),
        (TASK, "COMBINE_INPUT_RECORDS", summary.combine_input_records),
        (TASK, "COMBINE_OUTPUT_RECORDS", summary.combine_output_records),
        (TASK, "REDUCE_INPUT_GROUPS", summary.reduce_input_groups),
        (TASK, "REDUCE_INPUT_RECORDS", summary.reduce_input_records),
        (TASK, "REDUCE_OUTPUT_RECORDS", reduce_output),
        (TASK, "SPILLED_RECORDS", summary.spilled_records),
        (INPUT, "BYTES_READ", summary.bytes_read),
        (OUTPUT, "BYTES_WRITTEN", summary.bytes_written),
    ] {
        counters.add(group, name, count as i64);
    }
    counters
}
