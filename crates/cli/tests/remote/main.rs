//! S3 and HDFS, against the real servers of `tools/servers`. `.ci/remote` starts those and runs this.
//!
//! What spillfold writes is read back with other clients, `curl` and Hadoop's own, and the reverse.

mod both;
mod hdfs;
mod relay;
mod s3;
#[path = "../sandbox/mod.rs"]
mod sandbox;
mod site;
