//! Passing each rare word to one mapper, so that it is held, sorted and merged once however many have met it.
//!
//! It is only a short cut, so nobody waits: what a mapper cannot pass on, it keeps.

use std::sync::Mutex;

use spillfold_error::lock;

/// Items are passed on in lots of this many, and so many may wait for one mapper.
const LOT: usize = 512;
const MOST_WAITING: usize = 16 * LOT;

/// A tray for each member. It is `None` while nobody empties it.
pub(super) struct Exchange<T>(Vec<Mutex<Option<Vec<T>>>>);

/// One mapper's side of an [`Exchange`].
pub(super) struct Member<'a, T> {
    /// It has none if it keeps everything.
    trays: &'a [Mutex<Option<Vec<T>>>],
    own: usize,
    /// What it has for each member.
    lots: Vec<Vec<T>>,
    /// Changes places with its tray.
    spare: Vec<T>,
}

impl<T> Exchange<T> {
    /// An exchange among so many `members`, or among none if that takes more than `memory` for each.
    pub fn new(members: usize, memory: usize) -> Self {
        let members = if members > 1 && Self::memory_among(members) <= memory { members } else { 0 };
        Self((0..members).map(|_| Mutex::new(None)).collect())
    }

    fn memory_among(members: usize) -> usize {
        size_of::<T>() * if members == 0 { LOT } else { members * LOT + 2 * MOST_WAITING }
    }

    /// What each member takes.
    pub fn memory(&self) -> usize {
        Self::memory_among(self.0.len())
    }

    /// A member, who must [`leave`](Member::leave) for nothing to be lost.
    pub fn join(&self) -> Member<'_, T> {
        let open = |tray: &Mutex<Option<Vec<T>>>| {
            let mut tray = lock(tray);
            tray.is_none().then(|| *tray = Some(Vec::new())).is_some()
        };
        let (trays, own) = self.0.iter().position(open).map_or((&[][..], 0), |own| (&self.0[..], own));
        Member { trays, own, lots: (0..trays.len().max(1)).map(|_| Vec::new()).collect(), spare: Vec::new() }
    }
}

impl<T> Member<'_, T> {
    /// Sends an item to the member that its `hash` picks. May call `keep` with items that have come to stay here.
    #[inline(always)]
    pub fn send(&mut self, hash: u16, item: T, keep: impl FnMut(&[T])) {
        let owner = (usize::from(hash) * self.lots.len()) >> 16;
        self.lots[owner].push(item);
        if self.lots[owner].len() == LOT {
            self.pass_on(owner, keep);
        }
    }

    #[inline(never)]
    fn pass_on(&mut self, owner: usize, mut keep: impl FnMut(&[T])) {
        let lot = &mut self.lots[owner];
        if owner != self.own
            && let Some(tray) = lock(&self.trays[owner]).as_mut().filter(|tray| tray.len() < MOST_WAITING)
        {
            tray.append(lot);
        }
        if let Some(tray) = self.trays.get(self.own) {
            std::mem::swap(lock(tray).as_mut().expect("it is open"), &mut self.spare);
        }
        for items in [lot, &mut self.spare] {
            keep(items);
            items.clear();
        }
    }

    /// Closes its tray, and calls `keep` with all that it still has.
    pub fn leave(&mut self, mut keep: impl FnMut(&[T])) {
        let waiting = std::mem::take(&mut self.trays).get(self.own).and_then(|tray| lock(tray).take());
        std::mem::take(&mut self.lots).iter().chain(&waiting).for_each(|items| keep(items));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_kept_once_whoever_stalls_or_leaves() {
        let (exchange, mut rng) = (Exchange::new(3, usize::MAX), fastrand::Rng::with_seed(4));
        let mut members: Vec<Member<'_, u32>> = (0..4).map(|_| exchange.join()).collect();
        let (mut kept, mut passed, mut senders) = (Vec::new(), 0, Vec::new());
        for item in 0..400_000 {
            // For a stretch, one member sends everything and the others' trays fill up.
            let sender = if item / 50_000 % 2 == 1 { 0 } else { rng.usize(..4) };
            senders.push(sender);
            members[sender].send(rng.u16(..), item, |items| {
                passed += items.iter().filter(|item| senders[**item as usize] != sender).count();
                kept.extend_from_slice(items);
            });
            if rng.u16(..) == 0 {
                members[sender].leave(|items| kept.extend_from_slice(items));
                members[sender] = exchange.join();
            }
        }
        members.iter_mut().for_each(|member| member.leave(|items| kept.extend_from_slice(items)));
        kept.sort_unstable();
        assert!(kept.into_iter().eq(0..400_000) && passed > 50_000, "{passed}");
    }
}
