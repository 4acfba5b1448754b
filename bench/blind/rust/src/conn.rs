//! A connection's shared state, its output queue and its writer thread.

use crate::codec::{self, Frame, Text};
use crate::faults::{on, Switch::*};
use crate::tables::{Key, TimerId};
use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};
use std::io::{ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

/// Above this backlog, those who fill a queue are not read.
const HIGH_WATER: usize = 24 << 20;
/// A backlog that a PINGRESP or a last packet does not wait behind.
const LONG_QUEUE: usize = 1 << 20;
const FRAME_OVERHEAD: usize = 64;
const BATCH: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(4);
const MIN_PROGRESS: usize = 128 << 10;

thread_local! {
    /// The queues that this reader has pushed over the high-water mark.
    pub static FILLED: RefCell<Vec<Arc<Conn>>> = const { RefCell::new(Vec::new()) };
}

pub struct Peer {
    pub id: Text,
    pub neighbor: bool,
    pub keep_alive: u16,
}

#[derive(Default)]
struct Outbox {
    frames: VecDeque<Frame>,
    backlog: usize,
    written: usize,
    sealed: bool,
}

pub struct Conn {
    pub key: Key,
    pub stream: TcpStream,
    /// Set once the handshake has succeeded.
    pub peer: OnceLock<Peer>,
    pub filters: Mutex<HashSet<Text>>,
    pub timer: Mutex<Option<TimerId>>,
    /// When input last came.
    pub heard: AtomicU64,
    /// The reader is at work or held back, so the keep-alive does not run.
    pub busy: AtomicBool,
    pub closed: AtomicBool,
    outbox: Mutex<Outbox>,
    filled: Condvar,
    drained: Condvar,
}

impl Conn {
    pub fn new(key: Key, stream: TcpStream) -> Arc<Conn> {
        let _ = stream.set_nodelay(true);
        let _ = stream.set_write_timeout(Some(Duration::from_millis(200)));
        Arc::new(Conn {
            key,
            stream,
            peer: OnceLock::new(),
            filters: Mutex::default(),
            timer: Mutex::default(),
            heard: AtomicU64::new(0),
            busy: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            outbox: Mutex::default(),
            filled: Condvar::new(),
            drained: Condvar::new(),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub fn is_neighbor(&self) -> bool {
        self.peer.get().is_some_and(|peer| peer.neighbor)
    }

    pub fn id(&self) -> &Text {
        &self.peer.get().expect("handshake is done").id
    }

    /// Queues a packet without waiting. False if the connection takes no more.
    pub fn send(self: &Arc<Self>, frame: &Frame) -> bool {
        let mut out = self.outbox.lock().unwrap();
        if on(FullQueueBlocksRouting) {
            out = self.drained.wait_while(out, |o| o.backlog > LONG_QUEUE && !o.sealed).unwrap();
        }
        if out.sealed {
            return false;
        }
        let pingresp = frame[0] == 0xd0;
        if pingresp && out.backlog > LONG_QUEUE && out.written > 0 {
            out.frames.push_front(frame.clone());
        } else {
            out.frames.push_back(frame.clone());
        }
        out.backlog += frame.len() + FRAME_OVERHEAD;
        // Pings go on being read from a client that is behind, up to a point.
        if out.backlog > HIGH_WATER * if pingresp { 2 } else { 1 } {
            FILLED.with_borrow_mut(|filled| filled.push(self.clone()));
        }
        self.filled.notify_one();
        true
    }

    /// Lets the writer finish, with `last` as its last packet.
    pub fn seal(&self, last: Option<Frame>) {
        let mut out = self.outbox.lock().unwrap();
        if out.backlog > LONG_QUEUE {
            out.frames.retain(|frame| frame[0] >> 4 != 3);
        }
        out.frames.extend(last);
        out.backlog = out.frames.iter().map(|frame| frame.len() + FRAME_OVERHEAD).sum();
        out.sealed = true;
        self.filled.notify_one();
        self.drained.notify_all();
    }

    /// Waits until the queue has room. False if the peer has all but stopped reading.
    pub fn await_room(&self) -> bool {
        let mut out = self.outbox.lock().unwrap();
        loop {
            let mark = out.written;
            let full = |o: &mut Outbox| o.backlog > HIGH_WATER && !o.sealed;
            let (guard, wait) = self.drained.wait_timeout_while(out, PATIENCE, full).unwrap();
            if !wait.timed_out() || guard.written - mark < MIN_PROGRESS {
                return !wait.timed_out();
            }
            out = guard;
        }
    }

    /// The writer thread. A failed write ends only the output: the reader may have input left.
    pub fn write_loop(&self) {
        while let Some(batch) = self.next_batch() {
            let parts: Vec<&[u8]> = batch.iter().map(|frame| frame.as_slice()).collect();
            let bulk = on(BulkToNeighbors) && self.is_neighbor();
            let written = match parts[..] {
                [single] => self.write(single),
                _ if bulk && parts.iter().all(|p| matches!(p[0] >> 4, 3 | 4 | 5 | 8)) => {
                    self.write(&codec::frame(0x60, &parts))
                }
                _ => self.write(&parts.concat()),
            };
            if !written {
                self.seal(None);
                break;
            }
        }
        let _ = self.stream.shutdown(Shutdown::Write);
    }

    fn next_batch(&self) -> Option<Vec<Frame>> {
        let out = self.outbox.lock().unwrap();
        let mut out = self.filled.wait_while(out, |o| o.frames.is_empty() && !o.sealed).unwrap();
        let mut batch = vec![out.frames.pop_front()?];
        let mut size = batch[0].len();
        while out.frames.front().is_some_and(|frame| size + frame.len() <= BATCH) {
            size += out.frames[0].len();
            batch.extend(out.frames.pop_front());
        }
        out.backlog -= size + batch.len() * FRAME_OVERHEAD;
        self.drained.notify_all();
        Some(batch)
    }

    fn write(&self, mut bytes: &[u8]) -> bool {
        let mut progress = Instant::now();
        while !bytes.is_empty() {
            match (&self.stream).write(bytes) {
                Ok(n) => {
                    self.outbox.lock().unwrap().written += n;
                    bytes = &bytes[n..];
                    progress = Instant::now();
                }
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    let out = self.outbox.lock().unwrap();
                    if out.sealed && progress.elapsed() > 3 * PATIENCE {
                        return false;
                    }
                    if on(WriterParksOnTimeout) && !out.sealed {
                        drop(self.filled.wait(out));
                    }
                }
                Err(_) => return false,
            }
        }
        true
    }
}
