//! Generic options, XML files and their limits.

use std::fs;

use spillfold_engine::Config;
use spillfold_error::Result;
use spillfold_hadoop::GenericOptions;

fn property(name: &str, value: &str, extra: &str) -> String {
    format!("<property><name>{name}</name><value>{value}</value>{extra}</property>")
}

/// Loads `arguments`, in which `@` is a site directory with these files, each wrapped in `<configuration>`.
fn load(files: &[(&str, &str)], arguments: &str) -> Result<Config> {
    let dir = tempfile::tempdir().unwrap();
    for (name, body) in files {
        let text =
            format!("<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>\n{body}</configuration>");
        fs::write(dir.path().join(name), text).unwrap();
    }
    let mut options = GenericOptions::with_site(dir.path());
    let mut arguments =
        arguments.split_whitespace().map(|word| word.replace('@', dir.path().to_str().unwrap()));
    while let Some(option) = arguments.next() {
        assert!(options.accept(&option, || arguments.next())?);
    }
    options.into_config()
}

#[track_caller]
fn assert_refused(files: &[(&str, &str)], arguments: &str, expected: &str) {
    let error = load(files, arguments).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn later_files_win_unless_final_and_a_definition_wins_over_all() {
    let is_final = "<final>true</final>";
    let site = [
        property("a", "site", ""),
        property("mapred.reduce.tasks", "1", is_final),
        property("c", "site", is_final),
        property("d", "site", ""),
    ];
    let job =
        [property("a", "${d}&#33;", ""), property("mapreduce.job.reduces", "2", ""), property("d", "", "")];
    let files = [("mapred-site.xml", &*site.concat()), ("job.xml", &job.concat())];
    let config = load(&files, "-Dc=defined -conf file://@/job.xml -jt local").unwrap();
    let values = ["a", "mapreduce.job.reduces", "c", "d"].map(|key| config.text(key, "").unwrap());
    assert_eq!(values, ["site!", "1", "defined", "site"]);
}

#[test]
fn includes_are_relative_to_their_file_and_may_fall_back() {
    let fallback = format!("<xi:fallback>{}</xi:fallback>", property("b", "fallback", ""));
    let outer = format!(
        "<xi:include href='inner'>{fallback}</xi:include><xi:include href='absent'><xi:fallback/></xi:include>"
    );
    let with_inner =
        load(&[("core-site.xml", &outer), ("inner", "<property name='b' value='x &lt; y'/>")], "");
    assert_eq!(with_inner.unwrap().raw("b"), Some("x < y"));
    assert_eq!(load(&[("core-site.xml", &outer)], "").unwrap().raw("b"), Some("fallback"));
}

#[test]
fn a_file_system_that_cannot_be_reached_is_never_taken_for_local() {
    let cluster = property("fs.default.name", "viewfs://cluster:8020", "");
    let site = [("core-site.xml", &*cluster)];
    assert_refused(&site, "", "fs.defaultFS is \"viewfs://cluster:8020\"");
    assert_refused(&[], "-fs cluster:8020", "fs.defaultFS");
    assert!(load(&site, "-fs file:///").is_ok() && load(&site, "-fs local").is_ok());
}

#[test]
fn java_classes_are_refused_by_name_and_tuning_is_accepted() {
    assert_refused(&[], "-D mapred.output.value.groupfn.class=com.example.ByUser", "com.example.ByUser");
    assert_refused(&[], "-D mapred.max.map.failures.percent=5", "mapreduce.map.failures.maxpercent");
    assert!(load(&[], "-D mapreduce.map.memory.mb=4096 -D io.sort.mb=400 -libjars a.jar").is_ok());
}

#[test]
fn mistakes_that_hadoop_passes_over_are_errors() {
    assert_refused(&[], "-conf @/absent.xml", "absent.xml");
    assert_refused(&[], "-D novalue", "KEY=VALUE");
    assert_refused(&[], "-conf", "-conf needs a value");
    let refused = |body, expected| assert_refused(&[("core-site.xml", body)], "", expected);
    refused("\n<property><value>1</value></property>", "core-site.xml: line 3: this property has no <name>");
    refused("<proprety/>", "<proprety> means nothing");
    refused("<property><name>a</name>", "line 2");
    refused("<property><name>a</name><value>&own;</value></property>", "&own;");
    refused("<xi:include href='absent'/>", "absent");
    assert!(
        GenericOptions::with_site("/no/such/site")
            .into_config()
            .unwrap_err()
            .to_string()
            .contains("HADOOP_CONF_DIR")
    );
}

#[test]
fn nesting_includes_and_size_have_limits() {
    assert_refused(&[("core-site.xml", &"<a>".repeat(100_000))], "", "more than 32 deep");
    assert_refused(&[("core-site.xml", "<xi:include href='core-site.xml'/>")], "", "check for a loop");
    let many = |name| format!("<xi:include href='{name}'/>").repeat(100);
    assert_refused(&[("core-site.xml", &many("a")), ("a", &many("b")), ("b", "")], "", "in 256 files");
    assert_refused(&[], "-conf /dev/zero", "limited to 2MiB");
}
