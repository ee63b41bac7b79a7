//! Counts words: `wordcount [-D KEY=VALUE]... IN OUT`.

use spillfold::fold::Sum;

fn main() -> std::process::ExitCode {
    spillfold::main(|job| {
        job.map(|line, out| {
            for word in line.words() {
                out.emit(word, 1u64);
            }
            Ok(())
        })
        .fold(Sum)
        .run()
    })
}
