//! The switch behind `--fault`: one deliberate defect, or one legal variant, at a time.

use std::sync::OnceLock;

macro_rules! switches {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Switch { $($name),* }
        const ALL: &[Switch] = &[$(Switch::$name),*];
    };
}

switches! {
    PropsLengthInOneByte LastPropertySkipped RepeatedPropertyWins BadIdClosesSilently
    EmptyTopicAccepted InnerWildcardAccepted WriterParksOnTimeout FullQueueBlocksRouting
    HandshakeTimerOutlivesSlot KeepAliveCappedAtWheel KeepAliveInWholeSeconds HeardOnlyWhenDrained
    PlaceFreedTwice RefusalKeepsPlace RefusalFreesName WildcardUnsubscribeClearsAll
    PruneIgnoresWildcards RouteAddedAfterReplay DedupWithoutSort ResubscribeAddsRoute
    ReplayStopsAfterPage ReplayInTopicOrder ExpiredMessagesKeepPlaces LimitPerPriority
    EvictionFromOwnLane ZeroLimitDropsLive ResponseRestartsTimeout CleanStartSkipsResponses
    CancelUnwrapsDepartedTaker NumberReusedAfterWrap NumberOnlyToFirstNeighbor
    FetchDropsDestination ReturningNeighborNotLinked
    // Legal variants.
    SlowJournal OneResponder BulkToNeighbors
}

static ACTIVE: OnceLock<Switch> = OnceLock::new();

fn kebab(switch: Switch) -> String {
    let mut name = String::new();
    for c in format!("{switch:?}").chars() {
        if c.is_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(c.to_ascii_lowercase());
    }
    name
}

pub fn select(name: &str) -> Result<(), String> {
    let switch = ALL.iter().find(|s| kebab(**s) == name).ok_or(format!("unknown fault {name}"))?;
    ACTIVE.set(*switch).map_err(|_| "only one --fault at a time".into())
}

pub fn on(switch: Switch) -> bool {
    ACTIVE.get() == Some(&switch)
}
