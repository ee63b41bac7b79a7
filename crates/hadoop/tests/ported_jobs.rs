//! What a job that is ported from Java uses: several inputs and outputs, total order, side files and counters.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use spillfold_codec::Codec;
use spillfold_engine::fold::Sum;
use spillfold_engine::{Input, Job, key};
use spillfold_hadoop::{KeyValueInput, read_side_file, sample_cuts, standard_counters};
use spillfold_split::Lines;
use tempfile::TempDir;

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, text).unwrap();
        path
    }

    fn job<'a>(&self) -> Job<'a> {
        Job::default().memory("32M").set(key::THREADS, 2).output(self.0.path().join("out"))
    }

    /// Each file of the output, decompressed.
    fn output(&self) -> BTreeMap<String, String> {
        fn add(root: &Path, dir: &Path, files: &mut BTreeMap<String, String>) {
            for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    add(root, &path, files);
                    continue;
                }
                let (mut reader, mut text): (Box<dyn Read + Send>, _) =
                    (Box::new(fs::File::open(&path).unwrap()), String::new());
                if let Some(codec) = Codec::of(&path) {
                    reader = codec.decoder(reader, 1 << 20).unwrap();
                }
                reader.read_to_string(&mut text).unwrap();
                files.insert(path.strip_prefix(root).unwrap().display().to_string(), text);
            }
        }
        let (root, mut files) = (self.0.path().join("out"), BTreeMap::new());
        add(&root, &root, &mut files);
        assert_eq!(files.remove("_SUCCESS").as_deref(), Some(""));
        files
    }

    #[track_caller]
    fn assert_output(&self, expected: &[(&str, &str)]) {
        assert_eq!(
            self.output(),
            expected.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect()
        );
    }
}

#[test]
fn each_input_has_its_own_format_and_mapper() {
    let dir = Scratch::new();
    let pairs = Input::new([dir.file("z", "b=pair\na=pair\n")]).format(KeyValueInput::new(b'=')).map(
        |(key, value), out| {
            out.emit(key, value);
            Ok(())
        },
    );
    let lines = Input::new([dir.file("a", "a\nb\n")]).map(|line, out| {
        out.emit(line.bytes, &b"line"[..]);
        Ok(())
    });
    dir.job().set(key::SPLIT_SIZE, 2).map_inputs([pairs, lines]).run().unwrap();
    dir.assert_output(&[("part-r-00000", "a\tpair\na\tline\nb\tpair\nb\tline\n")]);
}

#[test]
fn mappers_and_reducers_write_named_and_computed_files() {
    let dir = Scratch::new();
    let mut job =
        dir.job().input(dir.file("small", "eu\n#one\n")).input(dir.file("large", "us\neu\n#three\n"));
    let notes = job.named_output::<Vec<u8>, ()>("notes").unwrap();
    let totals = job.named_output::<String, u64>("totals").unwrap();
    job.set(key::LAZY_OUTPUT, true)
        .map(|line, out| {
            match line.strip_prefix(b"#") {
                Some(note) => out.write_to(&notes, note, ()),
                None => out.emit(line.text()?, 1u64),
            }
            Ok(())
        })
        .fold(Sum)
        .reduce(|region, count, out| {
            out.write_under(&totals, &format!("by/{region}/n"), region, count.first()?);
            Ok(())
        })
        .run()
        .unwrap();
    dir.assert_output(&[
        ("notes-m-00000", "three\n"),
        ("notes-m-00001", "one\n"),
        ("by/eu/n-r-00000", "eu\t2\n"),
        ("by/us/n-r-00000", "us\t1\n"),
    ]);
}

#[test]
fn a_computed_path_cannot_leave_the_output() {
    let dir = Scratch::new();
    let (input, absolute) = (dir.file("in", "x\n"), dir.0.path().join("escaped").display().to_string());
    for path in ["../escaped", "a/../../../escaped", &absolute, "", "part"] {
        let mut job = dir.job().input(&input);
        let named = job.named_output::<(), u64>("named").unwrap();
        let outcome = job.map::<(), ()>(|_, out| {
            out.write_under(&named, path, (), 1);
            Ok(())
        });
        assert!(outcome.run().unwrap_err().to_string().starts_with("will not write"), "{path}");
        assert_eq!(fs::read_dir(dir.0.path()).unwrap().count(), 1, "{path}");
    }
}

#[test]
fn output_is_compressed_and_empty_parts_are_left_out_only_if_lazy() {
    for (codec, extension) in [
        (None, "deflate"),
        (Some("gzip"), "gz"),
        (Some("org.apache.hadoop.io.compress.SnappyCodec"), "snappy"),
    ] {
        for is_lazy in [false, true] {
            let dir = Scratch::new();
            let mut job =
                dir.job().input(dir.file("in", "x\n")).reducers(2).set("mapred.output.compress", true);
            codec.iter().for_each(|codec| _ = job.config_mut().set(key::CODEC, codec));
            job.set(key::LAZY_OUTPUT, is_lazy).map_identity().run().unwrap();
            let names = [0, 1].map(|part| format!("part-r-0000{part}.{extension}"));
            dir.assert_output(&[(&*names[0], "0\tx\n"), (&names[1], "")][..if is_lazy { 1 } else { 2 }]);
        }
    }
}

#[test]
fn sampled_cuts_give_even_parts_in_total_order() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut lines: Vec<String> = (0..20_000).map(|_| format!("{}\n", rng.u32(..))).collect();
    let shuffled = lines.concat();
    lines.sort();
    for text in [shuffled, lines.concat(), String::new()] {
        let dir = Scratch::new();
        let (job, path) = (dir.job().reducers(5).set(key::BUFFER_SIZE, 50_000), dir.file("in", &text));
        let files = job.list(&[(&path).into()]).unwrap();
        let cuts = sample_cuts(&job, &files, &Lines::default(), |line| Some(line.to_vec())).unwrap();
        let mapped = job.input(&path).map(|line, out| {
            out.emit(line.bytes, ());
            Ok(())
        });
        mapped.partition_at(cuts).run().unwrap();
        let parts: Vec<String> = dir.output().into_values().collect();
        assert!(parts.len() == 5 && parts.iter().all(|part| part.len() <= text.len() / 4));
        assert!(parts.concat() == if text.is_empty() { text } else { lines.concat() });
    }
}

#[test]
fn a_key_equal_to_a_cut_goes_above_it_and_wrong_cuts_are_refused() {
    let dir = Scratch::new();
    let run = |cuts: &[u64]| {
        dir.job().input(dir.file("in", "a\nb\nc\n")).reducers(3).map_identity().partition_at(cuts).run()
    };
    assert!(run(&[2]).is_err() && run(&[3, 2]).is_err());
    run(&[2, 3]).unwrap();
    dir.assert_output(&[("part-r-00000", "0\ta\n"), ("part-r-00001", "2\tb\n"), ("part-r-00002", "4\tc\n")]);
}

#[test]
fn tasks_share_a_side_file_and_the_standard_counters_add_up() {
    let dir = Scratch::new();
    let link = format!("{}#vowels", dir.file("side", "ae").display());
    let mut job = dir.job().input(dir.file("in", "abe\nbad\n")).set("mapreduce.job.cache.files", link);
    let vowels = read_side_file(&mut job, "vowels").unwrap();
    let mapped = job.map(|line, out| {
        line.chunks(1).filter(|letter| vowels.contains(&letter[0])).for_each(|vowel| out.emit(vowel, ()));
        Ok(())
    });
    let counters = standard_counters(&mapped.run().unwrap());
    dir.assert_output(&[("part-r-00000", "a\na\ne\n")]);
    let names = ["MAP_INPUT_RECORDS", "MAP_OUTPUT_RECORDS", "REDUCE_INPUT_GROUPS", "REDUCE_OUTPUT_RECORDS"];
    assert_eq!(names.map(|name| counters.get("org.apache.hadoop.mapreduce.TaskCounter", name)), [2, 3, 2, 3]);
}

#[test]
fn a_side_file_that_does_not_fit_is_refused_unread() {
    let dir = Scratch::new();
    let path = dir.file("side", "");
    fs::File::create(&path).unwrap().set_len(1 << 30).unwrap();
    let error = read_side_file(&mut dir.job(), path.to_str().unwrap()).unwrap_err().to_string();
    assert!(error.contains("the side file") && error.contains("2GiB"), "{error}");
}
