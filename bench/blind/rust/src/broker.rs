//! What the broker does with each packet.
//!
//! Locks are taken in this order: ledger, routes, names, neighbours, slab, then a connection's
//! own and the wheel. A message without a Timeout is routed without the ledger.

use crate::codec::{self, *};
use crate::conn::Conn;
use crate::faults::{on, Switch::*};
use crate::store::{Item, Store};
use crate::tables::{now, valid_filter, Key, Routes, Sharded, Slab, TimerId, Wheel};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, RwLock, Weak};

const DEFAULT_LIMIT: usize = 500;
const UNTIMED_REQUEST_MS: u64 = 5000;

/// A ResponseDestination and a PacketId.
type RequestId = (Text, u16);

pub enum Timer {
    Handshake(Key),
    KeepAlive(Key),
    Ping(Key),
    Linger(Weak<Conn>),
    Message(u64),
    Request(RequestId),
}

struct Request {
    topic: Text,
    /// The id of the client that asked or, if `relayed`, of its broker.
    origin: Text,
    relayed: bool,
    lifetime: Option<u64>,
    deadline: u64,
    timer: TimerId,
    takers: Vec<Key>,
    neighbors: Vec<Text>,
    /// The stored request or, if `answered`, its stored response.
    stored: Option<u64>,
    answered: bool,
}

/// What must change in one step: the store, the open requests and the admission counts.
#[derive(Default)]
pub struct Ledger {
    store: Store,
    requests: BTreeMap<RequestId, Request>,
    pub clients: usize,
    /// Brokers that have a dialling thread, and those of them whose CONNACK is due.
    pub dialed: HashSet<Text>,
    pub calling: HashSet<Text>,
}

#[derive(Default)]
pub struct Broker {
    pub id: String,
    pub client_limit: Option<usize>,
    pub ledger: Mutex<Ledger>,
    pub routes: Routes,
    pub names: Sharded<HashMap<Text, Key>>,
    pub neighbors: RwLock<Vec<Arc<Conn>>>,
    pub conns: RwLock<Slab<Arc<Conn>>>,
    pub wheel: Mutex<Wheel<Timer>>,
}

fn request_id(props: &Props) -> Option<RequestId> {
    props.destination.clone().zip(props.packet_id)
}

impl Broker {
    pub fn new(id: String, client_limit: Option<usize>) -> Broker {
        let broker = Broker { id, client_limit, ..Broker::default() };
        broker.ledger.lock().unwrap().store.limit = DEFAULT_LIMIT;
        broker
    }

    pub fn schedule(&self, due: u64, timer: Timer) -> TimerId {
        self.wheel.lock().unwrap().set(due, timer)
    }

    pub fn unschedule(&self, timer: TimerId) {
        self.wheel.lock().unwrap().cancel(timer)
    }

    pub fn conn(&self, key: Key) -> Option<Arc<Conn>> {
        self.conns.read().unwrap().get(key).cloned()
    }

    pub fn named(&self, id: &str) -> Option<Arc<Conn>> {
        let key = *self.names.of(id).read().unwrap().get(id)?;
        self.conn(key)
    }

    fn client(&self, id: &str) -> Option<Arc<Conn>> {
        self.named(id).filter(|conn| !conn.is_neighbor())
    }

    pub fn links(&self) -> Vec<Arc<Conn>> {
        self.neighbors.read().unwrap().iter().filter(|n| !n.is_closed()).cloned().collect()
    }

    fn destination(&self, client: &str) -> Text {
        format!("{}/{client}", self.id).into()
    }

    /// Handles a packet that follows the handshake. False if it must be refused.
    pub fn handle(&self, conn: &Arc<Conn>, packet: Packet) -> bool {
        match (packet, conn.is_neighbor()) {
            (Packet::Publish(publish), _) => return self.publish(conn, publish),
            (Packet::PingReq, _) => drop(conn.send(&frame(0xd0, &[]))),
            (Packet::Disconnect, _) => self.close(conn, None),
            (Packet::ReqAck(props), _) => drop(self.request_ack(conn, props)),
            (Packet::Subscribe(id, filter), false) => self.subscribe(conn, id, filter),
            (Packet::Unsubscribe(id, filter), false) => self.unsubscribe(conn, id, &filter),
            (Packet::Subscribe(_, filter), true) => self.fetch(conn, &filter),
            (Packet::MsgAck(props), true) => drop(self.message_ack(props)),
            (Packet::SubAck | Packet::PingResp, true) => {}
            _ => return false,
        }
        true
    }

    fn subscribe(&self, conn: &Arc<Conn>, id: u16, filter: Text) {
        if !valid_filter(&filter) {
            conn.send(&suback(id, 143));
            return;
        }
        let ledger = &mut *self.ledger.lock().unwrap();
        if conn.is_closed() {
            return;
        }
        let fresh = conn.filters.lock().unwrap().insert(filter.clone()) || on(ResubscribeAddsRoute);
        let table = self.routes.table(&filter);
        if on(RouteAddedAfterReplay) {
            conn.send(&suback(id, 0));
            self.replay(ledger, conn, &filter);
            if fresh {
                table.write().unwrap().add(&filter, conn.key);
            }
        } else {
            let mut table = table.write().unwrap();
            if fresh {
                table.add(&filter, conn.key);
            }
            conn.send(&suback(id, 0));
            self.replay(ledger, conn, &filter);
        }
        for link in self.links() {
            link.send(&codec::subscribe(id, &filter));
        }
    }

    /// Hands the matching stored items over to a new subscriber.
    fn replay(&self, ledger: &mut Ledger, conn: &Arc<Conn>, filter: &str) {
        for serial in ledger.store.matching(filter, now()) {
            if !conn.send(&ledger.store.items[&serial].publish.frame()) {
                break;
            }
            let id = self.unstore(ledger, serial).and_then(|item| request_id(&item.publish.props));
            if let Some(request) = id.and_then(|id| ledger.requests.get_mut(&id)) {
                request.stored = None;
                request.takers.push(conn.key);
            }
        }
    }

    fn unsubscribe(&self, conn: &Arc<Conn>, id: u16, filter: &str) {
        let held = conn.filters.lock().unwrap().remove(filter);
        if held {
            self.routes.table(filter).write().unwrap().remove(filter, conn.key, true);
        }
        conn.send(&unsuback(id, if held { 0 } else { 17 }));
    }

    /// Answers a neighbour's SUBSCRIBE. The items stay until they are acknowledged.
    fn fetch(&self, conn: &Arc<Conn>, filter: &str) {
        if !valid_filter(filter) {
            return;
        }
        let ledger = &mut *self.ledger.lock().unwrap();
        for serial in ledger.store.matching(filter, now()) {
            let item = &ledger.store.items[&serial];
            let mut copy = item.publish.clone();
            if let Some(request) = request_id(&copy.props).and_then(|r| ledger.requests.get_mut(&r))
            {
                if !request.neighbors.contains(conn.id()) {
                    request.neighbors.push(conn.id().clone());
                }
            }
            copy.props.packet_id = copy.props.packet_id.or(item.number);
            if on(FetchDropsDestination) {
                copy.props.destination = None;
            }
            conn.send(&copy.frame());
        }
    }

    fn publish(&self, conn: &Arc<Conn>, mut publish: Publish) -> bool {
        let topic = &*publish.topic;
        if publish.flags & RESPONSE != 0 {
            self.respond(conn, publish);
        } else if topic.contains('#') || topic.is_empty() && !on(EmptyTopicAccepted) {
            return false;
        } else if topic == "$memoryLimit" {
            if let Some(limit) = decimal(&publish.payload) {
                let ledger = &mut *self.ledger.lock().unwrap();
                ledger.store.limit = limit;
                self.evict(ledger, None);
            }
        } else if publish.flags & REQUEST != 0 {
            self.request(conn, publish);
        } else {
            publish.props.destination = None;
            let number = publish.props.packet_id.take();
            if !conn.is_neighbor() {
                self.message(publish);
            } else if let (false, Some(number)) = (self.deliver(&publish).is_empty(), number) {
                conn.send(&msgack(number, publish.topic));
            }
        }
        true
    }

    /// Sends to the local subscribers, and returns those that got it.
    fn deliver(&self, publish: &Publish) -> Vec<Key> {
        self.routes.with(&publish.topic, |mut keys| {
            if keys.is_empty() {
                return keys;
            }
            let frame = publish.frame();
            let conns = self.conns.read().unwrap();
            let send = |key: &Key| conns.get(*key).is_some_and(|conn| conn.send(&frame));
            if publish.flags & REQUEST != 0 && on(OneResponder) {
                let first = publish.props.packet_id.unwrap_or(0) as usize % keys.len();
                keys.rotate_left(first);
                return keys.into_iter().find(send).into_iter().collect();
            }
            keys.retain(send);
            keys
        })
    }

    fn message(&self, publish: Publish) {
        let Some(lifetime) = publish.lifetime() else {
            self.deliver(&publish);
            return self.forward(&publish, None);
        };
        let ledger = &mut *self.ledger.lock().unwrap();
        if ledger.store.limit == 0 && on(ZeroLimitDropsLive) {
            return;
        }
        let mut number = None;
        if self.deliver(&publish).is_empty() {
            let deadline = now() + lifetime;
            let serial = ledger.store.insert(publish.clone(), deadline);
            self.evict(ledger, Some(publish.flags));
            if let Some(item) = ledger.store.items.get_mut(&serial) {
                number = item.number;
                if !on(ExpiredMessagesKeepPlaces) {
                    item.timer = Some(self.schedule(deadline, Timer::Message(serial)));
                }
            }
        }
        self.forward(&publish, number);
    }

    fn forward(&self, message: &Publish, mut number: Option<u16>) {
        for link in self.links() {
            let number = if on(NumberOnlyToFirstNeighbor) { number.take() } else { number };
            link.send(&message.numbered(number));
        }
    }

    fn message_ack(&self, props: Props) -> Option<Item> {
        let ledger = &mut *self.ledger.lock().unwrap();
        let serial = ledger.store.numbered(&props.topic?, props.message_id?)?;
        self.unstore(ledger, serial)
    }

    fn unstore(&self, ledger: &mut Ledger, serial: u64) -> Option<Item> {
        let item = ledger.store.remove(serial)?;
        item.timer.inspect(|timer| self.unschedule(*timer));
        Some(item)
    }

    fn evict(&self, ledger: &mut Ledger, arrived: Option<u8>) {
        while let Some(serial) = ledger.store.surplus(arrived) {
            let id = self.unstore(ledger, serial).and_then(|item| request_id(&item.publish.props));
            let Some(id) = id else { continue };
            let request = self.end(ledger, &id).filter(|request| !request.answered);
            if let Some(conn) = request.and_then(|request| self.client(&request.origin)) {
                conn.send(&reqack(EVICTED, id.1, None, None));
            }
        }
    }

    fn request(&self, conn: &Arc<Conn>, mut publish: Publish) -> Option<()> {
        let relayed = conn.is_neighbor();
        if !relayed {
            publish.props.destination = Some(self.destination(conn.id()));
        }
        let id = request_id(&publish.props)?;
        let ledger = &mut *self.ledger.lock().unwrap();
        if relayed && ledger.requests.get(&id).is_some_and(|open| !open.relayed) {
            return None;
        }
        self.cancel(ledger, &id);
        let takers = self.deliver(&publish);
        let (lifetime, topic, flags) = (publish.lifetime(), publish.topic.clone(), publish.flags);
        let deadline = now() + lifetime.unwrap_or(UNTIMED_REQUEST_MS);
        let (mut neighbors, mut stored) = (Vec::new(), None);
        if relayed {
            takers.first()?;
            conn.send(&reqack(DELIVERED, id.1, Some(id.0.clone()), Some(topic.clone())));
        } else if takers.is_empty() {
            for link in self.links() {
                link.send(&publish.frame());
                neighbors.push(link.id().clone());
            }
            stored = lifetime.map(|_| ledger.store.insert(publish, deadline));
        }
        let timer = self.schedule(deadline, Timer::Request(id.clone()));
        let (origin, answered) = (conn.id().clone(), false);
        let request = Request {
            topic, origin, relayed, lifetime, deadline, timer, takers, neighbors, stored, answered,
        };
        ledger.requests.insert(id, request);
        self.evict(ledger, Some(flags));
        Some(())
    }

    fn respond(&self, conn: &Conn, response: Publish) -> Option<()> {
        let id = request_id(&response.props)?;
        let ledger = &mut *self.ledger.lock().unwrap();
        let request = ledger.requests.get_mut(&id).filter(|r| !r.answered && r.deadline >= now())?;
        // A neighbour answers only our clients; a client, only what has been delivered.
        if if conn.is_neighbor() { request.relayed } else { request.stored.is_some() } {
            return None;
        }
        let target = if request.relayed {
            let mut links = self.links().into_iter();
            let home = links.find(|link| id.0.starts_with(&format!("{}/", link.id())));
            home.or_else(|| self.named(&request.origin).filter(|link| link.is_neighbor()))
        } else {
            self.client(&request.origin)
        };
        let sent = target.is_some_and(|target| target.send(&response.frame()));
        let Some(lifetime) = request.lifetime.filter(|_| !sent && !request.relayed) else {
            return self.end(ledger, &id).map(drop);
        };
        if on(ResponseRestartsTimeout) {
            self.unschedule(request.timer);
            request.deadline = now() + lifetime;
            request.timer = self.schedule(request.deadline, Timer::Request(id));
        }
        let flags = response.flags;
        let serial = ledger.store.insert(response, request.deadline);
        request.stored.replace(serial).and_then(|copy| ledger.store.remove(copy));
        request.answered = true;
        self.evict(ledger, Some(flags));
        Some(())
    }

    fn request_ack(&self, conn: &Conn, props: Props) -> Option<()> {
        let id = match conn.is_neighbor() {
            true => request_id(&props)?,
            false => (self.destination(conn.id()), props.packet_id?),
        };
        let ledger = &mut *self.ledger.lock().unwrap();
        let request = ledger.requests.get_mut(&id).filter(|request| !request.answered)?;
        match props.state? {
            CANCELED if request.relayed == conn.is_neighbor() => self.cancel(ledger, &id),
            DELIVERED if conn.is_neighbor() => drop(ledger.store.remove(request.stored.take()?)),
            _ => {}
        }
        Some(())
    }

    /// Forgets a request, and whatever is stored for it.
    fn end(&self, ledger: &mut Ledger, id: &RequestId) -> Option<Request> {
        let request = ledger.requests.remove(id)?;
        self.unschedule(request.timer);
        request.stored.and_then(|serial| ledger.store.remove(serial));
        Some(request)
    }

    fn cancel(&self, ledger: &mut Ledger, id: &RequestId) {
        let Some(request) = self.end(ledger, id).filter(|r| !r.answered) else { return };
        let frame = reqack(CANCELED, id.1, Some(id.0.clone()), Some(request.topic));
        let takers = request.takers.iter().filter_map(|key| match self.conn(*key) {
            taker if on(CancelUnwrapsDepartedTaker) => Some(taker.expect("taker is in the slab")),
            taker => taker,
        });
        let links = request.neighbors.iter().filter_map(|name| self.named(name));
        for conn in takers.chain(links.filter(|link| link.is_neighbor())) {
            conn.send(&frame);
        }
    }

    /// Deals with what a client's id left behind, right after its CONNACK.
    pub fn settle(&self, ledger: &mut Ledger, conn: &Arc<Conn>, clean: bool) {
        let name = self.destination(conn.id());
        let mut open: Vec<_> = (ledger.requests.range((name.clone(), 0)..=(name, u16::MAX)))
            .filter(|(_, request)| clean || request.answered)
            .filter(|(_, request)| !(clean && request.answered && on(CleanStartSkipsResponses)))
            .map(|(id, request)| {
                let item = request.stored.map(|serial| &ledger.store.items[&serial]);
                let ordinary = item.is_none_or(|item| item.publish.flags & PRIORITY == 0);
                (ordinary, request.stored, id.clone())
            })
            .collect();
        open.sort();
        for (_, stored, id) in open {
            let item = stored.map(|serial| &ledger.store.items[&serial]);
            if let Some(item) = item.filter(|item| !clean && item.deadline >= now()) {
                conn.send(&item.publish.frame());
            }
            self.cancel(ledger, &id);
        }
    }

    pub fn expire_message(&self, serial: u64) {
        self.ledger.lock().unwrap().store.remove(serial);
    }

    pub fn expire_request(&self, id: &RequestId, timer: TimerId) {
        let ledger = &mut *self.ledger.lock().unwrap();
        if ledger.requests.get(id).is_some_and(|request| request.timer == timer) {
            self.end(ledger, id);
        }
    }
}
