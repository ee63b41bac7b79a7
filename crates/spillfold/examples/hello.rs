//! Writes a greeting for each line offset in a directory: `hello [-D greeting=TEXT] IN OUT`.

use spillfold::{Emitter, Line, Mapper, TaskResult};

#[derive(Default)]
struct Greeter {
    greeting: String,
}

impl Mapper for Greeter {
    type Key = u64;
    type Value = String;

    fn setup(&mut self, out: &mut Emitter<u64, String>) -> TaskResult {
        self.greeting = out.config().text("greeting", "haha")?;
        Ok(())
    }

    fn map(&mut self, line: Line, out: &mut Emitter<u64, String>) -> TaskResult {
        out.emit(line.offset, &self.greeting);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    spillfold::main(|job| {
        job.map_with(Greeter::default)
            .reduce(|offset, greetings, out| {
                let last = greetings.owned().last().transpose()?;
                out.write(offset, last);
                Ok(())
            })
            .run()
    })
}
