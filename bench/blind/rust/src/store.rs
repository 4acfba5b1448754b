//! Items that wait for a subscriber, or for their requester.

use crate::codec::{Publish, Text, PRIORITY, REQUEST, RESPONSE};
use crate::faults::{on, Switch::*};
use crate::tables::{matches, split, TimerId};
use std::collections::{BTreeMap, BTreeSet, HashMap};

const PAGE: usize = 1024;

pub struct Item {
    pub publish: Publish,
    pub deadline: u64,
    /// What neighbours know a message by.
    pub number: Option<u16>,
    /// A message's expiry. Requests and responses expire with their entry in the request table.
    pub timer: Option<TimerId>,
}

#[derive(Default)]
struct Topic {
    items: BTreeSet<u64>,
    numbers: HashMap<u16, u64>,
}

/// Items have serial numbers, which rise with their arrival.
#[derive(Default)]
pub struct Store {
    pub limit: usize,
    pub items: HashMap<u64, Item>,
    /// In the order of eviction: messages, then the rest; the same again with priority.
    lanes: [BTreeSet<u64>; 4],
    topics: BTreeMap<Text, Topic>,
    serial: u64,
    number: u16,
}

fn lane(flags: u8) -> usize {
    (flags & PRIORITY) as usize + (flags & (REQUEST | RESPONSE) != 0) as usize
}

impl Store {
    pub fn insert(&mut self, publish: Publish, deadline: u64) -> u64 {
        self.serial += 1;
        self.lanes[lane(publish.flags)].insert(self.serial);
        let mut number = None;
        if publish.flags & RESPONSE == 0 {
            let topic = self.topics.entry(publish.topic.clone()).or_default();
            topic.items.insert(self.serial);
            if publish.flags & REQUEST == 0 && topic.numbers.len() < u16::MAX as usize {
                loop {
                    self.number = self.number % u16::MAX + 1;
                    if !topic.numbers.contains_key(&self.number) || on(NumberReusedAfterWrap) {
                        break;
                    }
                }
                topic.numbers.insert(self.number, self.serial);
                number = Some(self.number);
            }
        }
        self.items.insert(self.serial, Item { publish, deadline, number, timer: None });
        self.serial
    }

    pub fn remove(&mut self, serial: u64) -> Option<Item> {
        let item = self.items.remove(&serial)?;
        self.lanes[lane(item.publish.flags)].remove(&serial);
        if let Some(topic) = self.topics.get_mut(&item.publish.topic) {
            topic.items.remove(&serial);
            item.number.and_then(|n| topic.numbers.remove(&n));
            if topic.items.is_empty() {
                self.topics.remove(&item.publish.topic);
            }
        }
        Some(item)
    }

    pub fn numbered(&self, topic: &str, number: u16) -> Option<u64> {
        self.topics.get(topic)?.numbers.get(&number).copied()
    }

    /// The live messages and requests that match: priority first, then oldest first.
    pub fn matching(&self, filter: &str, now: u64) -> Vec<u64> {
        let (stem, wild) = split(filter);
        let stem = if stem == "#" { "" } else { stem };
        let mut found: Vec<u64> = (self.topics.range(Text::from(stem)..))
            .take_while(|(name, _)| name.starts_with(stem) && (wild || name.len() == stem.len()))
            .filter(|(name, _)| matches(filter, name))
            .flat_map(|(_, topic)| topic.items.iter().copied())
            .filter(|serial| self.items[serial].deadline >= now)
            .collect();
        if !on(ReplayInTopicOrder) {
            found.sort_unstable();
        }
        found.sort_by_key(|serial| self.items[serial].publish.flags & PRIORITY == 0);
        if on(ReplayStopsAfterPage) {
            found.truncate(PAGE);
        }
        found
    }

    /// The next item to evict, if there are too many. `arrived` has the flags of a new item.
    pub fn surplus(&self, arrived: Option<u8>) -> Option<u64> {
        let oldest = |lanes: &[BTreeSet<u64>]| lanes.iter().find_map(|l| l.first().copied());
        if on(LimitPerPriority) {
            let mut halves = self.lanes.chunks(2);
            return halves.find(|h| h[0].len() + h[1].len() > self.limit).and_then(oldest);
        }
        let first = match arrived {
            Some(flags) if on(EvictionFromOwnLane) => (flags & PRIORITY) as usize,
            _ => 0,
        };
        oldest(&self.lanes[first..]).filter(|_| self.items.len() > self.limit)
    }
}
