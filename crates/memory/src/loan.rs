//! Lending a borrowed function to code that takes only `'static` ones.

use std::ptr::NonNull;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use spillfold_error::lock;

type Function<'f, A, R> = dyn Fn(&mut A) -> R + Sync + 'f;

/// Runs `scope` with a `'static` handle to `function`, then waits for the calls that have begun.
///
/// Unlike a scoped thread or task, a holder of the handle that never gets to run is not waited for.
pub fn lend<A: ?Sized + 'static, R: 'static, T>(
    function: &Function<'_, A, R>,
    scope: impl FnOnce(&Loan<A, R>) -> T,
) -> T {
    // SAFETY: only the lifetime changes, and `Recall` keeps the pointer from being used after it.
    let function = unsafe {
        std::mem::transmute::<NonNull<Function<'_, A, R>>, NonNull<Function<'static, A, R>>>(function.into())
    };
    let state = Mutex::new(State { function: Some(function), calls: 0 });
    let recall = Recall(Loan(Arc::new(Lent { state, call_ended: Condvar::new() })));
    scope(&recall.0)
}

/// A function that can be called until the [`lend`] that made it returns.
pub struct Loan<A: ?Sized, R>(Arc<Lent<A, R>>);

struct Lent<A: ?Sized, R> {
    state: Mutex<State<A, R>>,
    call_ended: Condvar,
}

/// Invariant: the function is alive while `function` is set or `calls` is not 0.
struct State<A: ?Sized, R> {
    function: Option<NonNull<Function<'static, A, R>>>,
    calls: usize,
}

// SAFETY: the pointer stands for a shared reference to a function that is `Sync`.
unsafe impl<A: ?Sized, R> Send for State<A, R> {}

impl<A: ?Sized, R> Loan<A, R> {
    /// Calls the function, unless it has been taken back.
    pub fn call(&self, argument: &mut A) -> Option<R> {
        let mut state = self.state();
        let function = state.function?;
        state.calls += 1;
        drop(state);
        let _call = Call(self);
        // SAFETY: this call is counted until `_call` is dropped, so by the invariant the function is alive.
        Some(unsafe { function.as_ref() }(argument))
    }

    fn state(&self) -> MutexGuard<'_, State<A, R>> {
        lock(&self.0.state)
    }
}

impl<A: ?Sized, R> Clone for Loan<A, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Counts a call out, even if it panics.
struct Call<'a, A: ?Sized, R>(&'a Loan<A, R>);

impl<A: ?Sized, R> Drop for Call<'_, A, R> {
    fn drop(&mut self) {
        self.0.state().calls -= 1;
        self.0.0.call_ended.notify_all();
    }
}

/// Takes the function back, even if the scope panics. The scope cannot reach it to forget it.
struct Recall<A: ?Sized, R>(Loan<A, R>);

impl<A: ?Sized, R> Drop for Recall<A, R> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.function = None;
        while state.calls > 0 {
            state = self.0.0.call_ended.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_late_call_finds_nothing() {
        let borrowed = String::from("four");
        let kept = lend(&|more: &mut usize| borrowed.len() + *more, |loan| {
            assert_eq!(loan.call(&mut 1), Some(5));
            loan.clone()
        });
        drop(borrowed);
        assert_eq!(kept.call(&mut 1), None);
    }

    #[test]
    fn a_scope_that_panics_waits_for_a_call_that_panics() {
        let (begun, ended, mut thread) = (Barrier::new(2), AtomicBool::new(false), None);
        let function = |own: &mut Box<dyn Fn() -> bool>| {
            begun.wait();
            while own() {
                std::thread::yield_now();
            }
            ended.store(true, SeqCst);
            panic!("in the call");
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            lend::<_, (), ()>(&function, |loan| {
                let (loan, watched) = (loan.clone(), loan.clone());
                let is_lent = move || watched.state().function.is_some();
                thread = Some(std::thread::spawn(move || loan.call(&mut (Box::new(is_lent) as _))));
                begun.wait();
                panic!("in the scope");
            })
        }));
        assert!(outcome.is_err() && ended.load(SeqCst) && thread.unwrap().join().is_err());
    }
}
