//! The life of a connection: its reader thread, handshake, timers and end.

use crate::broker::{Broker, Timer};
use crate::codec::{self, connack, disconnect, Error, Frame, Packet, Text};
use crate::conn::{Conn, Peer, FILLED};
use crate::faults::{on, Switch::*};
use crate::tables::{now, TICK, TURN};
use std::io::{ErrorKind, Read};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::Duration;

const HANDSHAKE_MS: u64 = 5000;
const LINGER_MS: u64 = 2000;
const MESH_KEEP_ALIVE: u16 = 10;
const MESH_PING_MS: u64 = 5000;
const CHUNK: usize = 32 << 10;

pub fn spawn(work: impl FnOnce() + Send + 'static) -> bool {
    thread::Builder::new().stack_size(256 << 10).spawn(work).is_ok()
}

impl Broker {
    /// Runs a connection to its end. `dialed` names the broker that we called, if we did.
    pub fn serve(&'static self, stream: TcpStream, dialed: Option<&Text>) {
        let conn = self.conns.write().unwrap().insert(|key| Conn::new(key, stream)).clone();
        self.arm(&conn, now() + HANDSHAKE_MS, Timer::Handshake(conn.key));
        if dialed.is_some() {
            conn.send(&codec::broker_connect(MESH_KEEP_ALIVE, &self.id));
        }
        let writer = conn.clone();
        let writing = spawn(move || {
            writer.write_loop();
            self.schedule(now() + LINGER_MS, Timer::Linger(Arc::downgrade(&writer)));
        });
        if writing {
            self.read_loop(&conn, dialed);
        }
        self.close(&conn, None);
    }

    /// Reads to the end of the input, even after a close, so that the last packet is not reset.
    fn read_loop(&'static self, conn: &Arc<Conn>, dialed: Option<&Text>) {
        let (mut input, mut chunk) = (Vec::new(), vec![0; CHUNK]);
        loop {
            match (&conn.stream).read(&mut chunk) {
                Err(e) if e.kind() == ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return,
                Ok(_) if conn.is_closed() => continue,
                Ok(n) => input.extend_from_slice(&chunk[..n]),
            }
            conn.busy.store(true, SeqCst);
            let mut used = 0;
            while used < input.len() && !conn.is_closed() {
                let opening = conn.peer.get().is_none();
                if opening && input[used] >> 4 != if dialed.is_some() { 2 } else { 1 } {
                    self.close(conn, None);
                    break;
                }
                match codec::next(&input[used..]) {
                    Ok(None) => break,
                    Ok(Some((packet, size))) => {
                        if used == 0 && on(SlowJournal) {
                            sleep(Duration::from_millis(3));
                        }
                        used += size;
                        self.dispatch(conn, packet, dialed);
                    }
                    Err(_) if !opening => self.close(conn, Some(disconnect(128))),
                    Err(Error::Utf8) if on(BadIdClosesSilently) => self.close(conn, None),
                    Err(_) => self.close(conn, dialed.is_none().then(|| connack(129, None))),
                }
            }
            input.drain(..used);
            if input.len() < CHUNK {
                input.shrink_to(2 * CHUNK);
            }
            if input.is_empty() || !on(HeardOnlyWhenDrained) {
                conn.heard.store(now(), SeqCst);
            }
            conn.busy.store(false, SeqCst);
        }
    }

    fn dispatch(&'static self, conn: &Arc<Conn>, packet: Packet, dialed: Option<&Text>) {
        match (packet, conn.peer.get(), dialed) {
            _ if conn.is_closed() => {}
            (Packet::Connect { clean, broker, keep_alive, id }, None, None) => {
                let peer = Peer { id: id.clone(), neighbor: broker, keep_alive };
                if let Err(reason) = self.admit(conn, peer, clean, false) {
                    let servers = if reason == 131 { self.mesh_list() } else { None };
                    self.close(conn, Some(connack(reason, servers)));
                    if on(RefusalFreesName) {
                        self.names.of(&id).write().unwrap().remove(&id);
                    }
                }
            }
            (Packet::ConnAck(0, props), None, Some(id)) => {
                let peer = Peer { id: id.clone(), neighbor: true, keep_alive: MESH_KEEP_ALIVE };
                match self.admit(conn, peer, false, true) {
                    Ok(()) => drop(self.schedule(now() + MESH_PING_MS, Timer::Ping(conn.key))),
                    Err(_) => self.close(conn, Some(disconnect(0))),
                }
                let listed = props.servers.iter().flat_map(|list| list.split(';'));
                listed.for_each(|address| self.join(address.into()));
            }
            (_, None, _) => self.close(conn, None),
            (Packet::Bulk(packets), ..) => {
                packets.into_iter().for_each(|packet| self.dispatch(conn, packet, dialed));
            }
            (packet, ..) => {
                if !self.handle(conn, packet) {
                    self.close(conn, Some(disconnect(128)));
                }
            }
        }
        // Two brokers that each waited for the other to read would wait for ever.
        for target in FILLED.take() {
            if !(conn.is_neighbor() && target.is_neighbor()) && !target.await_room() {
                self.close(&target, Some(disconnect(128)));
            }
        }
    }

    fn mesh_list(&self) -> Option<Text> {
        let ids: Vec<Text> = self.links().iter().map(|link| link.id().clone()).collect();
        (!ids.is_empty()).then(|| ids.join(";").into())
    }

    /// Completes a handshake, or gives the reason to refuse it.
    fn admit(&self, conn: &Arc<Conn>, peer: Peer, clean: bool, dialed: bool) -> Result<(), u8> {
        let (id, neighbor) = (peer.id.clone(), peer.neighbor);
        let ledger = &mut *self.ledger.lock().unwrap();
        if id.is_empty() || conn.is_closed() {
            return Err(129);
        }
        if dialed {
            ledger.calling.remove(&id);
        }
        // Of two calls that cross, the one from the lower id stands.
        let crossed = neighbor && ledger.calling.contains(&id) && *self.id < *id;
        if crossed || self.named(&id).is_some() {
            if !neighbor && on(RefusalKeepsPlace) {
                ledger.clients += 1;
            }
            return Err(132);
        }
        if !neighbor && self.client_limit.is_some_and(|limit| ledger.clients >= limit) {
            return Err(131);
        }
        let _ = conn.peer.set(peer);
        self.names.of(&id).write().unwrap().insert(id.clone(), conn.key);
        if neighbor {
            let others = self.mesh_list();
            let mut neighbors = self.neighbors.write().unwrap();
            if !dialed {
                conn.send(&connack(0, others));
            }
            if !neighbors.iter().any(|known| *known.id() == id) {
                neighbors.push(conn.clone());
            }
        } else {
            ledger.clients += 1;
            conn.send(&connack(0, None));
            self.settle(ledger, conn, clean);
        }
        conn.heard.store(now(), SeqCst);
        conn.timer.lock().unwrap().take().inspect(|timer| self.unschedule(*timer));
        if let Some(due) = silence_deadline(conn) {
            self.arm(conn, due, Timer::KeepAlive(conn.key));
        }
        Ok(())
    }

    fn arm(&self, conn: &Conn, due: u64, timer: Timer) {
        *conn.timer.lock().unwrap() = Some(self.schedule(due, timer));
    }

    /// Ends a connection, from any thread and any number of times.
    pub fn close(&self, conn: &Conn, last: Option<Frame>) {
        let mut ledger = self.ledger.lock().unwrap();
        let peer = conn.peer.get();
        let client = peer.is_some_and(|peer| !peer.neighbor);
        if conn.closed.swap(true, SeqCst) {
            return;
        }
        if client {
            ledger.clients = ledger.clients.saturating_sub(1);
        }
        conn.seal(last);
        let filters = std::mem::take(&mut *conn.filters.lock().unwrap());
        for filter in filters {
            self.routes.table(&filter).write().unwrap().remove(&filter, conn.key, false);
        }
        if let Some(peer) = peer {
            self.names.of(&peer.id).write().unwrap().remove(&peer.id);
            if peer.neighbor && !on(ReturningNeighborNotLinked) {
                self.neighbors.write().unwrap().retain(|link| link.key != conn.key);
            }
        }
        self.conns.write().unwrap().remove(conn.key);
        if peer.is_some() || !on(HandshakeTimerOutlivesSlot) {
            conn.timer.lock().unwrap().take().inspect(|timer| self.unschedule(*timer));
        }
    }

    /// Keeps a link to the broker at `address`, dialling whenever there is none.
    pub fn join(&'static self, address: Text) {
        if *address == *self.id || !self.ledger.lock().unwrap().dialed.insert(address.clone()) {
            return;
        }
        spawn(move || loop {
            if self.named(&address).is_none() {
                let mut targets = address.to_socket_addrs().into_iter().flatten();
                let wait = Duration::from_millis(HANDSHAKE_MS);
                let stream = targets.find_map(|a| TcpStream::connect_timeout(&a, wait).ok());
                if let Some(stream) = stream {
                    self.ledger.lock().unwrap().calling.insert(address.clone());
                    self.serve(stream, Some(&address));
                    self.ledger.lock().unwrap().calling.remove(&address);
                }
            }
            sleep(Duration::from_secs(2));
        });
    }

    /// The thread that turns the wheel.
    pub fn run_timers(&self) {
        loop {
            sleep(Duration::from_millis(TICK));
            let due = self.wheel.lock().unwrap().advance(now());
            for (id, timer) in due {
                match timer {
                    Timer::Message(serial) => self.expire_message(serial),
                    Timer::Request(request) => self.expire_request(&request, id),
                    timer => drop(self.fire(timer)),
                }
            }
            FILLED.take();
        }
    }

    fn fire(&self, timer: Timer) -> Option<()> {
        match timer {
            Timer::Handshake(key) if on(HandshakeTimerOutlivesSlot) => {
                let conn = self.conns.read().unwrap().at(key.slot)?.clone();
                self.close(&conn, conn.peer.get().map(|_| disconnect(141)));
            }
            Timer::Handshake(key) => {
                let conn = self.conn(key).filter(|conn| conn.peer.get().is_none())?;
                self.close(&conn, None);
            }
            Timer::KeepAlive(key) => {
                let conn = self.conn(key)?;
                let busy = conn.busy.load(SeqCst);
                let due = silence_deadline(&conn)?;
                if busy || due > now() {
                    self.arm(&conn, due, timer);
                    return None;
                }
                self.close(&conn, Some(disconnect(141)));
                if !conn.is_neighbor() && on(PlaceFreedTwice) {
                    let mut ledger = self.ledger.lock().unwrap();
                    ledger.clients = ledger.clients.saturating_sub(1);
                }
            }
            Timer::Ping(key) => {
                self.conn(key)?.send(&codec::frame(0xc0, &[]));
                self.schedule(now() + MESH_PING_MS, timer);
            }
            Timer::Linger(conn) => conn.upgrade()?.stream.shutdown(Shutdown::Both).ok()?,
            Timer::Message(_) | Timer::Request(_) => {}
        }
        Some(())
    }
}

/// When a connection that stays silent is to be ended: after one keep-alive and a quarter.
fn silence_deadline(conn: &Conn) -> Option<u64> {
    let seconds = conn.peer.get().map(|peer| peer.keep_alive as u64).filter(|&s| s > 0)?;
    let heard = conn.heard.load(SeqCst);
    Some(if on(KeepAliveInWholeSeconds) {
        (heard / 1000 + seconds * 5 / 4) * 1000
    } else if on(KeepAliveCappedAtWheel) {
        heard + (seconds * 1250).min(TURN)
    } else {
        heard + seconds * 1250
    })
}
