//! Any bytes as what Streaming takes from outside: an archive, a command's arguments, and a command's output.
//!
//! Each goes through a whole job. The bytes never choose the program that it runs.

use std::fs;
use std::path::Path;

use spillfold::hadoop::GenericOptions;
use spillfold::hadoop::streaming::Streaming;
use spillfold::{Codec, Error, Job, Result, key};

/// How many kinds of input the first byte chooses among.
const KINDS: u8 = 8;
const TAR_BLOCK: usize = 512;

/// Puts `data` after its first byte through the part of Streaming that this byte chooses.
pub fn parse(data: &[u8]) {
    let Some((&choice, bytes)) = data.split_first() else { return };
    let (dir, variant) = (tempfile::tempdir().unwrap(), usize::from(choice / KINDS));
    let (dir, text) = (dir.path(), String::from_utf8_lossy(bytes));
    fs::create_dir(dir.join("tmp")).unwrap();
    let written = || {
        fs::write(dir.join("lines"), bytes).unwrap();
        format!("dd if={}/lines bs={} status=none", dir.display(), 1 + 8 * variant)
    };
    match choice % KINDS {
        0 => unpack(dir, "a.zip", bytes),
        1 => unpack(dir, "a.tar", &with_checksum(bytes)),
        2 => unpack(dir, "a.tar", &tar(dir, &text)),
        3 => {
            let mut packed = Vec::new();
            Codec::Gzip.compress(&tar(dir, &text), &mut packed).unwrap();
            unpack(dir, "a.tgz", &packed[..packed.len().saturating_sub(variant)]);
        }
        4 => split_command(dir, &text.replace(['\n', '\r', '\0'], "")),
        5 => cut_lines(dir, &written(), bytes, variant),
        6 => drop(run(dir, &["-mapper", &written(), "-reducer", "aggregate"])),
        _ => drop(run(dir, &["-mapper", &format!("sh -c '{} >&2'", written()), "-numReduceTasks", "0"])),
    }
}

/// The output of a job on one line, unless it fails as bad input may make it.
fn run(dir: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let files = tempfile::tempdir().unwrap();
    let [input, output] = ["in", "out"].map(|name| format!("{}/{name}", files.path().display()));
    fs::write(&input, "line\n").unwrap();
    let arguments = [arguments, &["-input", &input, "-output", &output]].concat();
    let (streaming, config) =
        Streaming::parse(GenericOptions::default(), arguments.into_iter().map(Into::into)).unwrap();
    let job = Job::new(config).threads(1).memory("16M").set(key::TEMP_DIR, dir.join("tmp").display());
    let outcome = streaming.run(job, &|_| {});
    assert_eq!(names(&dir.join("tmp")), [""; 0], "the workspace is left behind");
    match outcome.map_err(|failure| failure.error) {
        Err(error @ Error::Panic { .. }) => panic!("{error}"),
        outcome => outcome.map(|_| fs::read(format!("{output}/part-00000")).unwrap()),
    }
}

fn names(dir: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        dir.read_dir().unwrap().map(|entry| entry.unwrap().file_name().display().to_string()).collect();
    names.sort();
    names
}

/// Whatever an archive says, nothing appears or changes outside its directory.
fn unpack(dir: &Path, name: &str, archive: &[u8]) {
    let (path, outside) = (dir.join(name), dir.join("outside"));
    fs::create_dir(&outside)
        .and(fs::write(outside.join("kept"), "kept"))
        .and(fs::write(&path, archive))
        .unwrap();
    let limit = "-Dspillfold.streaming.archive.size.limit=1M";
    let listing = "find ../shipped ../tmp -mindepth 1 -maxdepth 1";
    let beside =
        run(dir, &[limit, "-archives", path.to_str().unwrap(), "-mapper", listing, "-numReduceTasks", "0"]);
    assert!(beside.ok().is_none_or(|beside| beside == format!("../shipped/{name}\t\n").as_bytes()));
    assert_eq!([names(dir), names(&outside)].concat(), [name, "outside", "tmp", "kept"]);
    assert_eq!(fs::read(outside.join("kept")).unwrap(), b"kept");
}

/// Pads `tar` to whole blocks, and mends the checksum of its first header, which any change would break.
fn with_checksum(tar: &[u8]) -> Vec<u8> {
    let mut tar = tar.to_vec();
    tar.resize(tar.len().max(1).next_multiple_of(TAR_BLOCK), 0);
    tar[148..156].fill(b' ');
    let sum: u32 = tar[..TAR_BLOCK].iter().map(|byte| u32::from(*byte)).sum();
    tar[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    tar
}

/// A tar file with an entry for each `TYPE|NAME|LINK|CONTENTS;` of `text`. An absolute path leads into `dir`.
fn tar(dir: &Path, text: &str) -> Vec<u8> {
    let entry = |entry: &str| {
        let mut fields = entry.splitn(4, '|').map(|field| match field.starts_with('/') {
            true => format!("{}{field}", dir.display()),
            false => field.into(),
        });
        let [kind, name, link, contents] = std::array::from_fn(|_| fields.next().unwrap_or_default());
        let (mut header, size) = (vec![0; TAR_BLOCK], format!("{:011o}", contents.len()));
        let places = [
            (0..100, &*name),
            (100..108, "0000644"),
            (124..136, &size),
            (156..157, &kind),
            (157..257, &link),
            (257..265, "ustar  "),
        ];
        for (place, field) in places {
            header[place].iter_mut().zip(field.bytes()).for_each(|(byte, given)| *byte = given);
        }
        with_checksum(&[&header, contents.as_bytes()].concat())
    };
    text.split_terminator(';').flat_map(entry).collect()
}

/// A program gets the words that a simple reading of the rules finds.
fn split_command(dir: &Path, arguments: &str) {
    let (mut words, mut rest) = (String::new(), arguments);
    while !rest.is_empty() {
        let quote = rest.chars().next().filter(|first| "'\"".contains(*first));
        let (word, after) = match quote {
            Some(quote) => rest[1..].split_once(quote).unwrap_or((&rest[1..], "")),
            None => rest.split_at(rest.find([' ', '\'', '"']).unwrap_or(rest.len())),
        };
        words.extend((!word.is_empty()).then(|| format!("<{word}>")));
        rest = after.trim_start_matches(' ');
    }
    let command = format!("printf <%s> first {arguments}");
    let printed = run(dir, &["-Dstream.map.output=keyonlytext", "-mapper", &command, "-numReduceTasks", "0"]);
    assert_eq!(String::from_utf8(printed.unwrap()).unwrap(), format!("<first>{words}\n"));
}

/// However its output arrives, a command's lines are cut at the same separator.
fn cut_lines(dir: &Path, command: &str, lines: &[u8], variant: usize) {
    let (separator, fields) = (["\t", ",", "aa", "é"][variant % 4], 1 + variant % 3);
    // One character for each byte, as the lines need not be UTF-8.
    let widen = |bytes: &[u8]| bytes.iter().map(|byte| char::from(*byte)).collect::<String>();
    let (text, wide) = (widen(lines).replace("\r\n", "\n"), widen(separator.as_bytes()));
    let record = |line: &str| match line.match_indices(&wide).nth(fields - 1) {
        Some((at, _)) => format!("{}\t{}\n", &line[..at], &line[at + wide.len()..]),
        None => format!("{line}\t\n"),
    };
    let separator = format!("-Dstream.map.output.field.separator={separator}");
    let fields = format!("-Dstream.num.map.output.key.fields={fields}");
    let output = run(dir, &[&separator, &fields, "-mapper", command, "-numReduceTasks", "0"]);
    assert_eq!(widen(&output.unwrap()), text.split_terminator(['\n', '\r']).map(record).collect::<String>());
}

/// Inputs of every kind, each after the byte that chooses it. Some archives try to get out.
pub fn seeds() -> Vec<Vec<u8>> {
    let plain = "5|d/;0|d/f||text;2|s|d/f;1|h|d/f;L|././@LongLink||d/long;0|x||y;x|p||12 path=d/p\n;0|q";
    let header = tar(Path::new(""), "0|d/f||text");
    let inputs: [(u8, &[u8]); 11] = [
        (0, include_bytes!("../../fixtures/small.zip")),
        (1, &header[..TAR_BLOCK + 4]),
        (2, plain.as_bytes()),
        (2, b"2|s|/outside;0|s/new||x"),
        (2, b"2|s|/outside/kept;1|h|s;0|h||x;0|s||x;0|../beside"),
        (2, b"1|h|../../../../outside/kept;0|/outside/new"),
        (3, plain.as_bytes()),
        (4, b"-F'x' \"{print 'a  b'}\" '' a\\ b\tc ${x} 'open end"),
        (5 + KINDS, b"a,b,c\r\nd\te\r\raaa,\xc3\xa9\n\nlast"),
        (6, b"LongValueSum:a\t-7\nDoubleValueSum:b\t1.5e3d\nValueHistogram:c\tx\t2\nStringValueMax:d\t\xff\nUniqValueCount:e\t1\n"),
        (7, b"reporter:counter:g,n,-5\nreporter:status:half\nreporter:counter:g\nplain"),
    ];
    inputs.map(|(choice, bytes)| [&[choice], bytes].concat()).into()
}

#[test]
fn the_seeds_of_archives_are_valid_or_refused_as_meant() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("tmp")).unwrap();
    let unpacked = seeds().into_iter().filter(|seed| seed[0] <= 2).map(|seed| {
        let (name, archive) = match seed[0] {
            0 => ("a.zip", seed[1..].to_vec()),
            1 => ("a.tar", with_checksum(&seed[1..])),
            _ => ("a.tar", tar(dir.path(), str::from_utf8(&seed[1..]).unwrap())),
        };
        let path = dir.path().join(name);
        fs::write(&path, archive).unwrap();
        run(dir.path(), &["-archives", path.to_str().unwrap(), "-mapper", &format!("cat {name}/d/f")])
    });
    let unpacked: Vec<_> = unpacked.collect();
    let (valid, escaping) = unpacked.split_at(3);
    assert!(valid.iter().all(|file| file.as_ref().is_ok_and(|text| text == b"text\t\n")), "{valid:?}");
    let is_refused = |error: &Error| error.to_string().contains("could lead outside");
    assert!(escaping.iter().all(|file| file.as_ref().is_err_and(is_refused)), "{escaping:?}");
}
