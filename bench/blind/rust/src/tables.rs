//! The slab of connections, the sharded tables and the timer wheel.

use crate::codec::Text;
use crate::faults::{on, Switch::*};
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, RwLock};
use std::time::Instant;

/// Milliseconds since the start.
pub fn now() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u64
}

/// A slab index. The generation tells a slot's successive occupants apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub slot: usize,
    generation: u64,
}

pub struct Slab<T> {
    slots: Vec<(u64, Option<T>)>,
    free: Vec<usize>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Slab { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Slab<T> {
    pub fn insert(&mut self, make: impl FnOnce(Key) -> T) -> &T {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() - 1
        });
        let (generation, value) = &mut self.slots[slot];
        *generation += 1;
        value.insert(make(Key { slot, generation: *generation }))
    }

    pub fn at(&self, slot: usize) -> Option<&T> {
        self.slots[slot].1.as_ref()
    }

    pub fn get(&self, key: Key) -> Option<&T> {
        self.at(key.slot).filter(|_| self.slots[key.slot].0 == key.generation)
    }

    pub fn remove(&mut self, key: Key) {
        if self.get(key).is_some() {
            self.slots[key.slot].1 = None;
            self.free.push(key.slot);
        }
    }
}

#[derive(Default)]
pub struct Sharded<T> {
    shards: [RwLock<T>; 16],
    hasher: RandomState,
}

impl<T> Sharded<T> {
    pub fn of(&self, key: &str) -> &RwLock<T> {
        &self.shards[self.hasher.hash_one(key) as usize % self.shards.len()]
    }
}

pub fn valid_filter(filter: &str) -> bool {
    match filter.strip_suffix("/#") {
        Some(stem) => !stem.contains('#') || on(InnerWildcardAccepted),
        None => filter == "#" || !(filter.is_empty() || filter.contains('#')),
    }
}

/// Splits a filter into its stem and whether it is a wildcard. The stem of `#` is `#`.
pub fn split(filter: &str) -> (&str, bool) {
    filter.strip_suffix("/#").map_or((filter, filter == "#"), |stem| (stem, true))
}

pub fn matches(filter: &str, topic: &str) -> bool {
    match split(filter) {
        ("#", _) => !topic.starts_with('$'),
        (stem, true) => topic == stem || topic.starts_with(&filter[..=stem.len()]),
        _ => filter == topic,
    }
}

#[derive(Default)]
struct Node {
    exact: Vec<Key>,
    wild: Vec<Key>,
}

/// Subscribers by stem. Stems are grouped by length, so that a topic of many levels is hashed
/// only where some filter ends.
#[derive(Default)]
pub struct Stems(BTreeMap<usize, HashMap<Text, Node>>);

impl Stems {
    pub fn add(&mut self, filter: &str, key: Key) {
        let (stem, wild) = split(filter);
        let node = self.0.entry(stem.len()).or_default().entry(stem.into()).or_default();
        if wild { &mut node.wild } else { &mut node.exact }.push(key);
    }

    /// Ends one subscription, by UNSUBSCRIBE if `explicit`.
    pub fn remove(&mut self, filter: &str, key: Key, explicit: bool) {
        let (stem, wild) = split(filter);
        let Some(group) = self.0.get_mut(&stem.len()) else { return };
        let Some(node) = group.get_mut(stem) else { return };
        let holders = if wild { &mut node.wild } else { &mut node.exact };
        if wild && explicit && on(WildcardUnsubscribeClearsAll) {
            holders.clear();
        } else if let Some(i) = holders.iter().position(|k| *k == key) {
            holders.swap_remove(i);
        }
        if node.exact.is_empty() && (node.wild.is_empty() || !wild && on(PruneIgnoresWildcards)) {
            group.remove(stem);
        }
        if group.is_empty() {
            self.0.remove(&stem.len());
        }
    }

    fn collect(&self, topic: &str, keys: &mut Vec<Key>) {
        for (&length, group) in self.0.range(..=topic.len()) {
            let next = topic.as_bytes().get(length);
            if next.is_some_and(|&b| b != b'/') {
                continue;
            }
            if let Some(node) = group.get(&topic[..length]) {
                keys.extend(&node.wild);
                if next.is_none() {
                    keys.extend(&node.exact);
                }
            }
        }
    }
}

/// Subscriptions, sharded by first level. `#` has a table of its own.
#[derive(Default)]
pub struct Routes {
    by_level: Sharded<Stems>,
    everything: RwLock<Stems>,
}

impl Routes {
    pub fn table(&self, name: &str) -> &RwLock<Stems> {
        match name.split('/').next() {
            Some("#") | None => &self.everything,
            Some(level) => self.by_level.of(level),
        }
    }

    /// Calls `act` with the topic's subscribers, none of whom can unsubscribe meanwhile.
    pub fn with<R>(&self, topic: &str, act: impl FnOnce(Vec<Key>) -> R) -> R {
        let shard = self.table(topic).read().unwrap();
        let everything = self.everything.read().unwrap();
        let mut keys = Vec::new();
        shard.collect(topic, &mut keys);
        if matches("#", topic) {
            everything.collect("#", &mut keys);
        }
        if !on(DedupWithoutSort) {
            keys.sort_unstable();
        }
        keys.dedup();
        act(keys)
    }
}

pub const TICK: u64 = 20;
const SPOKES: u64 = 512;
/// The time that one turn of the wheel takes.
pub const TURN: u64 = TICK * SPOKES;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TimerId {
    tick: u64,
    serial: u64,
}

/// A hashed timer wheel. A timer that is more than a turn away stays on its spoke until then.
pub struct Wheel<T> {
    spokes: Vec<HashMap<TimerId, T>>,
    tick: u64,
    serial: u64,
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Wheel { spokes: (0..SPOKES).map(|_| HashMap::new()).collect(), tick: 0, serial: 0 }
    }
}

impl<T> Wheel<T> {
    pub fn set(&mut self, due: u64, event: T) -> TimerId {
        self.serial += 1;
        let id = TimerId { tick: (due / TICK).max(self.tick) + 1, serial: self.serial };
        self.spokes[(id.tick % SPOKES) as usize].insert(id, event);
        id
    }

    pub fn cancel(&mut self, id: TimerId) {
        self.spokes[(id.tick % SPOKES) as usize].remove(&id);
    }

    pub fn advance(&mut self, now: u64) -> Vec<(TimerId, T)> {
        let mut due = Vec::new();
        while self.tick < now / TICK {
            self.tick += 1;
            let tick = self.tick;
            due.extend(self.spokes[(tick % SPOKES) as usize].extract_if(|id, _| id.tick <= tick));
        }
        due
    }
}
