//! Waiting for servers from ordinary threads, within the job's memory.

use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use spillfold_error::Error;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinHandle;

use super::buffers::Buffers;
use super::lock;
use crate::Options;

/// The kind of a failure to get any answer, after all retries.
pub const UNREACHABLE: ErrorKind = ErrorKind::HostUnreachable;

/// Below this, the clients' code and one upload leave no room for a job.
const LEAST_MEMORY: usize = 64 << 20;
/// The clients' code and tables that a job has yet to touch when its memory is divided.
const CLIENT_GROWTH: usize = 4 << 20;
/// A thread of the runtime: its stack as far as it is touched, and its share of the allocator.
const THREAD: usize = 1 << 20;
/// What a connection holds beside the bytes that it sends.
const CONNECTION: u64 = 512 << 10;

/// How long a request may take while a job only clears up: it is cancelled, or its server is gone.
const LAST_CHANCE: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(50);

/// The threads and buffers of a session.
pub struct Network {
    /// Empty only while it is dropped.
    runtime: Option<Runtime>,
    pub handle: Handle,
    threads: usize,
    pub buffers: Arc<Buffers>,
    /// The memory for uploads, and the KiB of it that are free. They run when the job has freed its buffers.
    upload_memory: u64,
    uploads: Semaphore,
}

impl Network {
    pub fn start(options: &Options) -> io::Result<Self> {
        let memory = options.memory;
        if memory < LEAST_MEMORY {
            let (purpose, needed) = ("a job with remote files".into(), LEAST_MEMORY);
            return Err(io::Error::other(Error::Memory { purpose, needed, enough: needed }));
        }
        let threads = options.threads.div_ceil(2).min(memory / LEAST_MEMORY).clamp(1, 8);
        let mut builder = Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(threads).thread_name("spillfold-network").enable_all().build()?;
        let upload_memory = memory as u64 / 4;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            threads,
            buffers: Arc::new(Buffers::new(memory / 8, options.threads)),
            upload_memory,
            uploads: Semaphore::new((upload_memory >> 10) as usize),
        })
    }

    /// What it holds while a job runs.
    pub fn memory(&self) -> usize {
        CLIENT_GROWTH + self.threads * THREAD + self.buffers.memory()
    }

    /// Starts `work` on the runtime's threads. Dropping what this returns stops it.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> Task<T> {
        Task(self.handle.spawn(work))
    }

    /// Waits until an upload may hold `bytes`.
    pub async fn room_to_upload(&self, bytes: u64) -> io::Result<SemaphorePermit<'_>> {
        let needed = bytes + CONNECTION;
        if needed > self.upload_memory {
            let (purpose, needed) = ("one part of an upload".into(), needed as usize);
            return Err(io::Error::other(Error::Memory { purpose, needed, enough: 4 * needed }));
        }
        self.uploads.acquire_many((needed >> 10) as u32).await.map_err(io::Error::other)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        // A plain drop waits for name lookups, and panics inside an embedder's own runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Work that has been started.
pub struct Task<T>(JoinHandle<io::Result<T>>);

impl<T> Future for Task<T> {
    type Output = io::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|outcome| outcome?)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A job's way to one server.
pub struct Link {
    pub network: Arc<Network>,
    is_cancelled: Arc<dyn Fn() -> bool + Send + Sync>,
    /// Why the server was given up, until it answers again.
    silence: Mutex<Option<String>>,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Link {
    pub fn new(network: Arc<Network>, is_cancelled: Arc<dyn Fn() -> bool + Send + Sync>) -> Self {
        Self { network, is_cancelled, silence: Mutex::new(None) }
    }

    /// Waits for a transfer, unless the job is cancelled.
    pub fn transfer<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.check()?;
        self.wait(work, |_| self.check())
    }

    /// Waits for a short request. Clearing up is made of these, so they go on after a cancellation
    /// or a failure, but then without another round of retries.
    pub fn call<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.wait(work, |waited| match &*lock(&self.silence) {
            _ if waited < LAST_CHANCE => Ok(()),
            Some(cause) => Err(io::Error::new(UNREACHABLE, cause.clone())),
            None if (self.is_cancelled)() => Err(io::Error::new(UNREACHABLE, Error::Cancelled)),
            None => Ok(()),
        })
    }

    /// Waits for a request that does more harm stopped than finished.
    #[cfg(feature = "s3")]
    pub fn persist<T>(&self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        self.wait(work, |_| Ok(()))
    }

    /// Fails if the job is cancelled.
    pub fn check(&self) -> io::Result<()> {
        if (self.is_cancelled)() { Err(io::Error::other(Error::Cancelled)) } else { Ok(()) }
    }

    /// Unlike the runtime's own `block_on`, this works on a thread of an embedder's runtime too.
    fn wait<T>(
        &self,
        work: impl Future<Output = io::Result<T>>,
        may_go_on: impl Fn(Duration) -> io::Result<()>,
    ) -> io::Result<T> {
        let (_inside, started) = (self.network.handle.enter(), Instant::now());
        let (mut work, waker) =
            (pin!(tokio::task::unconstrained(work)), Waker::from(Arc::new(Unpark(thread::current()))));
        let outcome = loop {
            if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
                break outcome;
            }
            if let Err(error) = may_go_on(started.elapsed()) {
                break Err(error);
            }
            thread::park_timeout(GLANCE);
        };
        *lock(&self.silence) =
            outcome.as_ref().err().filter(|error| error.kind() == UNREACHABLE).map(ToString::to_string);
        outcome
    }
}
