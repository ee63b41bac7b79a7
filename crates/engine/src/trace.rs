//! Carrying the caller's `tracing` context to a job's threads.

use tracing::{Dispatch, Span, dispatcher};

/// A span with its subscriber, which may be the default of one thread only.
#[derive(Clone)]
pub(crate) struct Trace {
    dispatch: Dispatch,
    span: Span,
}

impl Trace {
    /// This thread's span.
    pub fn current() -> Self {
        Self::of(Span::current())
    }

    /// A span that this thread has made.
    pub fn of(span: Span) -> Self {
        Self { dispatch: dispatcher::get_default(Dispatch::clone), span }
    }

    /// Runs `work` inside the span, on any thread.
    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        dispatcher::with_default(&self.dispatch, || self.span.in_scope(work))
    }
}
