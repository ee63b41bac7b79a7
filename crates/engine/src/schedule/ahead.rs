//! Merging ahead of a reducer that needs all of its keys on one thread.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use spillfold_error::{Error, Result};
use spillfold_memory::Bytes;
use spillfold_record::Blocks;
use spillfold_record::block::BLOCK_SIZE;
use spillfold_run::KeyRange;

use super::panic_error;
use crate::combine::AnyBlocks;

/// A block, or `None` at the end of a range.
type Message = Result<Option<Bytes>>;

/// Has `helpers` threads merge `ranges` in rotation, each up to `memory` ahead, and gives `consume`
/// their records in order. They are plain threads, since the reducer waits for them, and a pool might never start them.
pub(super) fn merge<'a>(
    ranges: &[KeyRange<'a>],
    helpers: usize,
    memory: usize,
    open: &(dyn Fn(KeyRange<'a>) -> AnyBlocks<'a> + Sync),
    consume: &mut dyn FnMut(&mut dyn Blocks) -> Result<()>,
) -> Result<()> {
    std::thread::scope(|scope| {
        let start = |helper| {
            let (sender, receiver) = sync_channel(memory / QUEUED_SIZE);
            let thread = std::thread::Builder::new().spawn_scoped(scope, move || {
                let send_all = || {
                    ranges
                        .iter()
                        .skip(helper)
                        .step_by(helpers)
                        .try_for_each(|range| send(open(*range), &sender))
                };
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(send_all));
                if let Err(error) =
                    outcome.unwrap_or_else(|payload| Err(panic_error(payload, "in a fold".into())))
                {
                    // If nobody listens, the reducer has failed first.
                    let _ = sender.send(Err(error));
                }
            });
            thread.ok().map(|_| receiver)
        };
        match (0..helpers).map(start).collect() {
            Some(receivers) => consume(&mut InOrder { receivers, current: 0, count: ranges.len() }),
            // The system has refused a thread. Those that started end, as nobody listens.
            None => {
                consume(&mut open(KeyRange { start: ranges[0].start, end: ranges[ranges.len() - 1].end }))
            }
        }
    })
}

/// The memory that one place in a queue stands for.
const QUEUED_SIZE: usize = 2 * BLOCK_SIZE;

fn send(mut source: AnyBlocks<'_>, sender: &SyncSender<Message>) -> Result<()> {
    let send = |message| sender.send(Ok(message)).map_err(|_| Error::Cancelled);
    loop {
        let mut block = Bytes::with_capacity(QUEUED_SIZE - BLOCK_SIZE / 2);
        if !source.fill(&mut block)? {
            return send(None);
        }
        // A block with a large record takes up as many places as it is worth.
        let extra_places = block.capacity() / QUEUED_SIZE;
        send(Some(block))?;
        (0..extra_places).try_for_each(|_| send(Some(Bytes::new())))?;
    }
}

struct InOrder {
    receivers: Vec<Receiver<Message>>,
    current: usize,
    count: usize,
}

impl Blocks for InOrder {
    fn fill(&mut self, out: &mut Bytes) -> Result<bool> {
        while self.current < self.count {
            match self.receivers[self.current % self.receivers.len()]
                .recv()
                .map_err(|_| Error::Cancelled)??
            {
                Some(block) if block.is_empty() => {}
                Some(block) => {
                    out.extend(&block);
                    return Ok(true);
                }
                None => self.current += 1,
            }
        }
        Ok(false)
    }
}
