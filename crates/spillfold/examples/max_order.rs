//! The largest amount of each order in `order,product,amount` lines: `max_order [-D trace=true] IN OUT`.

use spillfold::fold::Max;
use spillfold::{BadRecord, Context, Emitter, Line, Mapper, Reducer, TaskResult, Values};

/// The name to print with each key, if tracing is on.
#[derive(Default)]
struct Trace(Option<String>);

impl Trace {
    fn read(task: &Context) -> TaskResult<Self> {
        let name = task.config().text("name", "")?;
        Ok(Self(task.config().get_or("trace", false)?.then_some(name)))
    }
}

#[derive(Default)]
struct Amounts(Trace);

impl Mapper for Amounts {
    type Key = Vec<u8>;
    type Value = f64;

    fn setup(&mut self, out: &mut Emitter<Vec<u8>, f64>) -> TaskResult {
        self.0 = Trace::read(out)?;
        Ok(())
    }

    fn map(&mut self, line: Line, out: &mut Emitter<Vec<u8>, f64>) -> TaskResult {
        if let Trace(Some(name)) = &self.0 {
            eprintln!("map {name} {}", line.offset);
        }
        let mut cells = line.cells(b',');
        let (order, amount) =
            (cells.next(), cells.nth(1).and_then(|text| fast_float2::parse(text.trim_ascii()).ok()));
        let (order, amount): (_, f64) =
            order.zip(amount).ok_or_else(|| BadRecord("expected order,product,amount".into()))?;
        out.emit(order, amount);
        Ok(())
    }
}

#[derive(Default)]
struct Largest(Trace);

impl Reducer<Vec<u8>, f64> for Largest {
    const INDEPENDENT_KEYS: bool = true;

    fn setup(&mut self, out: &mut Context) -> TaskResult {
        self.0 = Trace::read(out)?;
        Ok(())
    }

    fn reduce(&mut self, order: &[u8], largest: &mut Values<Vec<u8>, f64>, out: &mut Context) -> TaskResult {
        if let Trace(Some(name)) = &self.0 {
            eprintln!("reduce {name} {}", String::from_utf8_lossy(order));
        }
        out.write(order, largest.first()?);
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    spillfold::main(|job| {
        job.set("name", "马克-to-win")
            .overwrite()
            .map_with(Amounts::default)
            .fold(Max)
            .reduce_with(Largest::default)
            .run()
    })
}
