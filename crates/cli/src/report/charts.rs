//! The report's charts, as SVG over one axis of time.

use std::fmt::{Result, Write};
use std::time::Duration;

use spillfold::{Phase, Sample, Size, Stretch, Timeline};

const WIDTH: f64 = 960.0;
/// Room for labels on the left, for the last time on the right, and for times below.
const LEFT: f64 = 76.0;
const RIGHT: f64 = 24.0;
const BELOW: f64 = 24.0;
const LANE: f64 = 22.0;
/// The height of a chart of amounts, and the room above its top line.
const AMOUNTS: f64 = 130.0;
const ABOVE: f64 = 10.0;

/// Each activity's class in the style sheet, and its name.
const ACTIVITIES: [(&str, &str); 6] = [
    ("resume", "Checking kept work"),
    ("map", "Reading"),
    ("sort", "Sorting and spilling"),
    ("merge", "Merging early"),
    ("reduce", "Merging and writing"),
    ("commit", "Committing"),
];

fn activity(stretch: &Stretch) -> (&'static str, &'static str) {
    ACTIVITIES[match stretch.phase {
        Phase::Resume => 0,
        Phase::Map => 1 + usize::from(stretch.is_sorting),
        Phase::Merge => 3,
        Phase::Reduce => 4,
        Phase::Commit => 5,
    }]
}

/// The seconds that a chart spans.
#[derive(Clone, Copy)]
struct Axis(f64);

impl Axis {
    fn x(self, time: Duration) -> f64 {
        LEFT + time.as_secs_f64() / self.0 * (WIDTH - LEFT - RIGHT)
    }

    /// Opens a chart, with a line at each round time.
    fn begin(self, id: &str, title: &str, height: f64, page: &mut String) -> Result {
        let size = format!("0 0 {WIDTH} {}", height + BELOW);
        writeln!(
            page,
            "<h2>{title}</h2>\n<figure><svg id={id} viewBox='{size}' role=img aria-label='{title}'>"
        )?;
        let power = 10f64.powf((self.0 / 10.0).log10().floor());
        let step =
            [1.0, 2.0, 5.0, 10.0].into_iter().find(|step| self.0 / (step * power) <= 10.0).unwrap_or(10.0)
                * power;
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        for seconds in (0..=(self.0 / step) as u32).map(|tick| f64::from(tick) * step) {
            let (x, y) = (self.x(Duration::from_secs_f64(seconds)), height + 17.0);
            writeln!(
                page,
                "<path class=grid d='M{x:.1} 0V{height}'/><text class=time x={x:.1} y={y}>{seconds:.decimals$} s</text>"
            )?;
        }
        Ok(())
    }
}

pub fn write(timeline: &Timeline, budget: u64, page: &mut String) -> Result {
    let Timeline { stretches, samples, .. } = timeline;
    let end = stretches
        .iter()
        .map(|stretch| stretch.time.end)
        .chain(samples.iter().map(|sample| sample.time))
        .max();
    let axis = Axis(end.unwrap_or_default().as_secs_f64().max(0.001));
    write_workers(stretches, axis, page)?;
    let top = samples.iter().map(|sample| sample.memory).fold(budget, u64::max);
    write_amounts(
        ("memory", "Memory, against the budget"),
        samples,
        |sample| sample.memory,
        top,
        axis,
        page,
    )?;
    match samples.iter().map(|sample| sample.spilled).max() {
        Some(top @ 1..) => {
            write_amounts(("spill", "Temporary files"), samples, |sample| sample.spilled, top, axis, page)
        }
        _ => Ok(()),
    }
}

fn write_workers(stretches: &[Stretch], axis: Axis, page: &mut String) -> Result {
    let workers = stretches.iter().map(|stretch| stretch.worker + 1).max().unwrap_or(1);
    axis.begin("timeline", "Workers", workers as f64 * LANE, page)?;
    for worker in 0..workers {
        writeln!(
            page,
            "<text class=label x={} y={}>worker {}</text>",
            LEFT - 8.0,
            worker as f64 * LANE + 15.0,
            worker + 1
        )?;
    }
    // Sorts come last, to lie on top.
    for stretch in [false, true]
        .iter()
        .flat_map(|wanted| stretches.iter().filter(|stretch| stretch.is_sorting == *wanted))
    {
        let ((class, name), x, y) =
            (activity(stretch), axis.x(stretch.time.start), stretch.worker as f64 * LANE + 2.0);
        let (width, seconds) =
            ((axis.x(stretch.time.end) - x).max(0.3), (stretch.time.end - stretch.time.start).as_secs_f64());
        writeln!(
            page,
            "<rect class={class} x={x:.1} y={y} width={width:.1} height={}><title>{name}: {seconds:.3} s</title></rect>",
            LANE - 4.0
        )?;
    }
    writeln!(page, "</svg></figure>\n<ul class=legend>")?;
    let mut shown =
        ACTIVITIES.iter().filter(|known| stretches.iter().any(|stretch| activity(stretch) == **known));
    shown.try_for_each(|(class, name)| writeln!(page, "<li class={class}>{name}"))?;
    writeln!(page, "</ul>")
}

fn write_amounts(
    (id, title): (&str, &str),
    samples: &[Sample],
    amount: fn(&Sample) -> u64,
    top: u64,
    axis: Axis,
    page: &mut String,
) -> Result {
    axis.begin(id, title, AMOUNTS, page)?;
    let y = |bytes: u64| AMOUNTS - (AMOUNTS - ABOVE) * bytes as f64 / top as f64;
    if let [first, .., last] = samples {
        write!(page, "<path class=amount d='M{:.1} {AMOUNTS}", axis.x(first.time))?;
        samples
            .iter()
            .try_for_each(|sample| write!(page, "L{:.1} {:.1}", axis.x(sample.time), y(amount(sample))))?;
        writeln!(page, "L{:.1} {AMOUNTS}Z'/>", axis.x(last.time))?;
    }
    for (bytes, class) in [(top, "top"), (top / 2, "grid"), (0, "grid")] {
        let (y, right) = (y(bytes), WIDTH - RIGHT);
        writeln!(
            page,
            "<path class={class} d='M{LEFT} {y:.1}H{right}'/><text class=label x={} y={:.1}>{}</text>",
            LEFT - 8.0,
            y + 4.0,
            Size(bytes)
        )?;
    }
    writeln!(page, "</svg></figure>")
}
