//! The inputs that a target starts from.

/// libFuzzer reads its corpus after this has run.
pub fn plant(seeds: &[Vec<u8>]) {
    let corpus = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/", env!("CARGO_BIN_NAME"));
    std::fs::create_dir_all(corpus).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).unwrap();
    }
}
