//! Jobs that share a pool, a budget or a subscriber with their program. A deadlock shows as a test that never ends.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use spillfold::fold::Sum;
use spillfold::{Cancel, Error, Job, Mapped, Phase, Records, Result, SharedBudget};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, Registry};

const COUNT: u64 = 100_000;

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "callers".into()).build().unwrap()
}

fn ones(job: Job<'_>) -> Mapped<'_, u64, u64> {
    job.threads(4).pairs((0..COUNT).map(|number| (number, 1u64)))
}

fn total(records: Records<u64, u64>) -> Result<u64> {
    records.map(|record| Ok(record?.1)).sum()
}

#[test]
fn more_jobs_than_the_budget_holds_take_turns_inside_a_pool_of_any_size() {
    for threads in [1, 2, 5] {
        let (pool, budget) = (pool(threads), SharedBudget::new("32M", 2).unwrap());
        let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let run = |_| {
            let job =
                Job::default().within(&budget).pool(&pool).on_progress(|progress| match progress.phase {
                    Phase::Map if progress.done == 0 => {
                        _ = most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst)
                    }
                    Phase::Commit => _ = running.fetch_sub(1, SeqCst),
                    _ => {}
                });
            total(ones(job).results()?)
        };
        let totals: Result<Vec<u64>> = pool.install(|| (0..12).into_par_iter().map(run).collect());
        assert_eq!((totals.unwrap(), budget.taken()), (vec![COUNT; 12], 0));
        assert!((1..=2).contains(&most.into_inner()));
    }
}

#[test]
fn jobs_that_fit_in_the_budget_run_at_once() {
    let (budget, both) = (SharedBudget::new("48M", 3).unwrap(), Barrier::new(2));
    let job = |memory| {
        Job::default().memory(memory).within(&budget).map_iter([()], |(), out| {
            both.wait();
            out.emit(0u64, budget.taken() as u64);
            both.wait();
            Ok(())
        })
    };
    let (small, large) = (job("16M"), job("32M"));
    let taken = pool(2).join(|| total(small.results()?), || total(large.results()?));
    assert_eq!([taken.0.unwrap(), taken.1.unwrap()], [48 << 20; 2]);
}

#[test]
fn tasks_run_on_the_callers_pool() {
    let (pool, both) = (pool(2), Barrier::new(2));
    let mapped = Job::default().threads(8).pool(&pool).map_iter(0..1000, |number, out| {
        // The first turn has one item, so the second is another worker's.
        if number < 2 {
            both.wait();
        }
        out.emit(std::thread::current().name() == Some("callers"), 1u64);
        Ok(())
    });
    let on_pool: Vec<_> = mapped.fold(Sum).results().unwrap().map(|record| record.unwrap().0).collect();
    assert_eq!(on_pool, [false, true], "one worker is the thread that runs the job");
}

#[test]
fn a_job_does_not_wait_for_a_pool_that_is_never_free() {
    let (pool, ended) = (pool(2), Arc::new(Barrier::new(3)));
    let waiting = ended.clone();
    pool.spawn_broadcast(move |_| _ = waiting.wait());
    assert_eq!(total(ones(Job::default().pool(&pool)).results().unwrap()).unwrap(), COUNT);
    ended.wait();
}

/// Otherwise two jobs could each bury the task whose turn to write the other waits for.
#[test]
fn a_task_that_waits_for_rayon_is_not_handed_another_jobs_worker() {
    let (pool, all, is_over) = (pool(2), Barrier::new(3), AtomicBool::new(false));
    let hold_a_thread = || {
        let mapped = Job::default().threads(1).map_iter([()], |(), out| {
            all.wait();
            while !is_over.load(SeqCst) {
                rayon::yield_now();
            }
            out.emit(0u64, 1u64);
            Ok(())
        });
        assert_eq!(total(mapped.results().unwrap()).unwrap(), 1);
    };
    let on_pool = pool.in_place_scope(|scope| {
        scope.spawn_broadcast(|_, _| hold_a_thread());
        all.wait();
        let mapped = Job::default().threads(2).pool(&pool).map_iter(0..1000, |number, out| {
            if number == 0 {
                std::thread::sleep(Duration::from_millis(200));
            }
            out.emit(0u64, u64::from(std::thread::current().name() == Some("callers")));
            Ok(())
        });
        let on_pool = mapped.results().and_then(total);
        is_over.store(true, SeqCst);
        on_pool
    });
    assert_eq!(on_pool.unwrap(), 0);
}

#[test]
fn a_chain_and_a_sorter_run_inside_one_thread_with_memory_for_one_job() {
    let (pool, budget) = (Arc::new(pool(1)), SharedBudget::new("16M", 1).unwrap());
    let job = || Job::default().within(&budget).pool(pool.clone());
    let sum = pool.install(|| {
        let doubled = std::thread::scope(|scope| {
            let mapped = job().map_records(ones(job()).stream(scope)?, |key, one, out| {
                out.emit(key, 2 * one);
                Ok(())
            });
            mapped.results()
        })?;
        let mut sorter = job().sorter()?;
        doubled.into_iter().try_for_each(|record| record.and_then(|(key, two)| sorter.push(!key, two)))?;
        let sorted = sorter.finish()?;
        total(job().pairs(sorted.map(Result::unwrap)).results()?)
    });
    assert_eq!((sum.unwrap(), budget.taken()), (2 * COUNT, 0));
}

#[test]
fn a_job_that_could_only_wait_for_ever_is_refused() {
    let budget = SharedBudget::new("16M", 1).unwrap();
    let job = || Job::default().within(&budget);
    let nested = job().map_iter([()], |(), out| {
        out.emit(0u64, total(ones(job()).results()?)?);
        Ok(())
    });
    let in_mapper = nested.results().err().unwrap();
    let sorter = job().sorter::<u8, ()>().unwrap();
    for error in [in_mapper, job().sorter::<u8, ()>().err().unwrap()] {
        assert!(
            error.to_string().ends_with("finish that first, or give the budget room for both"),
            "{error}"
        );
    }
    drop(sorter);
    let too_large = ones(job().memory("17M")).results().err().unwrap().to_string();
    assert_eq!(
        too_large,
        "the job needs 17MiB of a shared budget of 16MiB; give it less memory, or the budget more"
    );
    let too_many = SharedBudget::new("40M", 3).unwrap_err().to_string();
    assert_eq!(
        too_many,
        "the shared budget is \"40M\": a job needs 16MiB, so it is enough for 2 at once, not 3"
    );
    assert_eq!(budget.taken(), 0);
}

#[test]
fn a_job_beside_a_sorter_that_has_moved_to_its_thread_is_refused() {
    let budget = SharedBudget::new("16M", 1).unwrap();
    let mut sorter = Job::default().within(&budget).sorter().unwrap();
    let beside = std::thread::spawn(move || {
        (0..COUNT).try_for_each(|number| sorter.push(number, ()))?;
        total(ones(Job::default().within(&budget)).results()?)
    });
    assert!(matches!(beside.join().unwrap(), Err(Error::Usage(_))));
}

#[test]
fn a_step_before_the_commit_can_use_its_jobs_share() {
    let (budget, mut inner) = (SharedBudget::new("16M", 1).unwrap(), 0);
    let job = Job::default().within(&budget);
    let sibling = job.sibling();
    let job = job.before_commit(|| total(ones(sibling).results()?).map(|sum| inner = sum));
    let outer = total(ones(job).results().unwrap()).unwrap();
    assert_eq!([outer, inner], [COUNT; 2]);
}

#[test]
fn a_job_that_waits_for_memory_can_be_cancelled() {
    let (budget, cancel) = (SharedBudget::new("16M", 1).unwrap(), Cancel::new());
    let _holder = Job::default().within(&budget).sorter::<u8, ()>().unwrap();
    let waiting = ones(Job::default().within(&budget).cancel_with(&cancel));
    let thread = std::thread::spawn(move || waiting.results().map(drop));
    cancel.cancel();
    assert!(matches!(thread.join().unwrap(), Err(Error::Cancelled)));
}

/// Notes the names of the spans around each event.
struct Paths(Arc<Mutex<Vec<String>>>);

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Paths {
    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
        let spans = context.event_scope(event).into_iter().flat_map(|scope| scope.from_root());
        self.0.lock().unwrap().push(spans.map(|span| span.name()).collect::<Vec<_>>().join("/"));
    }
}

#[test]
fn a_tasks_events_are_inside_the_callers_span_on_every_thread() {
    let (paths, both) = (Arc::default(), Barrier::new(2));
    let _default = tracing::subscriber::set_default(Registry::default().with(Paths(Arc::clone(&paths))));
    let mapped = Job::default().threads(2).map_iter(0..2, |_, out| {
        both.wait();
        tracing::info!("mapping");
        out.emit(0u64, 1u64);
        Ok(())
    });
    let reduced = mapped.reduce(|_, _, _| {
        tracing::info!("reducing");
        Ok(())
    });
    let none = spillfold::Typed::<(), ()>::new();
    let _span = tracing::info_span!("load").entered();
    assert_eq!(std::thread::scope(|scope| reduced.stream(scope, none).unwrap().count()), 0);
    let expected = ["load/job/map/worker", "load/job/map/worker", "load/job/reduce/worker", "load/job"];
    assert_eq!(*paths.lock().unwrap(), expected);
}
