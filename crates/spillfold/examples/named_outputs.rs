//! Counts words into four outputs by their first character: `named_outputs [-D KEY=VALUE]... IN OUT`.

use spillfold::fold::Sum;

fn main() -> std::process::ExitCode {
    spillfold::main(|mut job| {
        let mut declare = |name| job.named_output::<Vec<u8>, u64>(name);
        let (little, upper) = (declare("littlecase")?, declare("uppercase")?);
        let (numbers, others) = (declare("numbers")?, declare("others")?);
        job.map(|line, out| {
            line.words().for_each(|word| out.emit(word, 1u64));
            Ok(())
        })
        .fold(Sum)
        .reduce(|word, count, out| {
            let output = match word[0] {
                b'a'..=b'z' => &little,
                b'A'..=b'Z' => &upper,
                b'0'..=b'9' => &numbers,
                _ => &others,
            };
            out.write_to(output, word, count.first()?);
            Ok(())
        })
        .run()
    })
}
