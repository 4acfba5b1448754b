//! The wire format.

use crate::faults::{on, Switch::*};
use std::sync::Arc;

pub const MAX_PACKET: usize = 16 << 20;
pub const REQUEST: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RESPONSE: u8 = 4;
pub const DELIVERED: u8 = 2;
pub const CANCELED: u8 = 6;
pub const EVICTED: u8 = 10;

const TIMEOUT: u8 = 0x02;
const DESTINATION: u8 = 0x08;
const PACKET_ID: u8 = 0x09;
const SERVERS: u8 = 0x1c;
const REASON: u8 = 0x1f;
const MESSAGE_ID: u8 = 0x2b;
const TOPIC: u8 = 0x2c;
const STATE: u8 = 0x2d;

pub type Text = Arc<str>;
/// An encoded packet, shared by every queue that it is in.
pub type Frame = Arc<Vec<u8>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Error {
    Truncated,
    Utf8,
    Invalid,
}
type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Default)]
pub struct Props {
    pub timeout: Option<u32>,
    pub destination: Option<Text>,
    pub packet_id: Option<u16>,
    pub servers: Option<Text>,
    pub message_id: Option<u16>,
    pub topic: Option<Text>,
    pub state: Option<u8>,
}

#[derive(Clone)]
pub struct Publish {
    pub flags: u8,
    pub topic: Text,
    pub props: Props,
    pub payload: Arc<[u8]>,
}

pub enum Packet {
    Connect { clean: bool, broker: bool, keep_alive: u16, id: Text },
    ConnAck(u8, Props),
    Publish(Publish),
    MsgAck(Props),
    ReqAck(Props),
    Bulk(Vec<Packet>),
    Subscribe(u16, Text),
    SubAck,
    Unsubscribe(u16, Text),
    UnsubAck,
    PingReq,
    PingResp,
    Disconnect,
}

fn ensure(ok: bool) -> Result<()> {
    ok.then_some(()).ok_or(Error::Invalid)
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, n: usize) -> Result<&'a [u8]> {
        let (head, rest) = self.0.split_at_checked(n).ok_or(Error::Truncated)?;
        self.0 = rest;
        Ok(head)
    }

    fn u8(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    fn u16(&mut self) -> Result<u16> {
        Ok(u16::from_be_bytes([self.u8()?, self.u8()?]))
    }

    fn u32(&mut self) -> Result<u32> {
        Ok((self.u16()? as u32) << 16 | self.u16()? as u32)
    }

    fn varint(&mut self) -> Result<usize> {
        let mut value = 0;
        for i in 0..4 {
            let byte = self.u8()?;
            value |= (byte as usize & 0x7f) << (7 * i);
            if byte < 0x80 {
                return ensure(byte != 0 || i == 0).map(|_| value);
            }
        }
        Err(Error::Invalid)
    }

    fn block(&mut self) -> Result<&'a [u8]> {
        let n = self.varint()?;
        self.take(n)
    }

    fn text(&mut self) -> Result<Text> {
        std::str::from_utf8(self.block()?).map(Text::from).map_err(|_| Error::Utf8)
    }

    fn props(&mut self, allowed: &[u8]) -> Result<Props> {
        let before = self.0.len();
        let mut block = Cursor(self.block()?);
        let prefix = before - self.0.len() - block.0.len();
        let end = if on(LastPropertySkipped) { prefix } else { 0 };
        let (mut props, mut seen) = (Props::default(), 0u64);
        while block.0.len() > end {
            let id = block.u8()?;
            ensure(allowed.contains(&id) && (seen >> id & 1 == 0 || on(RepeatedPropertyWins)))?;
            seen |= 1 << id;
            match id {
                TIMEOUT => props.timeout = Some(block.u32()?),
                DESTINATION => props.destination = Some(block.text()?),
                PACKET_ID => props.packet_id = Some(block.u16()?),
                SERVERS => props.servers = Some(block.text()?),
                MESSAGE_ID => props.message_id = Some(block.u16()?),
                TOPIC => props.topic = Some(block.text()?),
                STATE => props.state = Some(block.u8()?),
                _ => drop(block.text()?),
            }
        }
        Ok(props)
    }

    fn publish(&mut self, flags: u8) -> Result<Publish> {
        let (request, response) = (flags & REQUEST != 0, flags & RESPONSE != 0);
        ensure(!(request && response))?;
        let topic = if response { "".into() } else { self.text()? };
        let props = self.props(&[TIMEOUT, DESTINATION, PACKET_ID])?;
        ensure(props.packet_id.is_some() || !(request || response))?;
        ensure(props.destination.is_some() || !response)?;
        Ok(Publish { flags, topic, props, payload: self.take(self.0.len())?.into() })
    }
}

/// Decodes the first packet of `input`, with its size, or `None` if it is not whole yet.
pub fn next(input: &[u8]) -> Result<Option<(Packet, usize)>> {
    let mut c = Cursor(input);
    let (first, length) = match c.u8().and_then(|first| Ok((first, c.varint()?))) {
        Err(Error::Truncated) => return Ok(None),
        header => header?,
    };
    ensure(length <= MAX_PACKET)?;
    let Ok(body) = c.take(length) else { return Ok(None) };
    Ok(Some((decode(first, body)?, input.len() - c.0.len())))
}

fn decode(first: u8, body: &[u8]) -> Result<Packet> {
    let mut c = Cursor(body);
    let packet = match first {
        0x10..=0x13 => Packet::Connect {
            clean: first & 1 != 0,
            broker: first & 2 != 0,
            keep_alive: c.u16()?,
            id: c.text()?,
        },
        0x20 => Packet::ConnAck(c.u8()?, c.props(&[SERVERS, REASON])?),
        0x30..=0x37 => Packet::Publish(c.publish(first & 7)?),
        0x40 => {
            let props = c.props(&[MESSAGE_ID, TOPIC])?;
            ensure(props.topic.is_some())?;
            Packet::MsgAck(props)
        }
        0x50 => {
            let props = c.props(&[DESTINATION, PACKET_ID, TOPIC, STATE])?;
            ensure(props.packet_id.is_some() && props.state.is_some())?;
            Packet::ReqAck(props)
        }
        0x60 => {
            let mut packets = Vec::new();
            while let Ok(inner) = c.u8() {
                ensure(!matches!(inner >> 4, 1 | 6))?;
                packets.push(decode(inner, c.block()?)?);
            }
            Packet::Bulk(packets)
        }
        0x80 => Packet::Subscribe(c.u16()?, c.text()?),
        0xa0 => Packet::Unsubscribe(c.u16()?, c.text()?),
        0x90 | 0xb0 => {
            let _ = (c.u16()?, c.props(&[REASON])?, c.u16()?);
            if first == 0x90 { Packet::SubAck } else { Packet::UnsubAck }
        }
        0xc0 => Packet::PingReq,
        0xd0 => Packet::PingResp,
        0xe0 => {
            let _ = (c.u16()?, c.props(&[REASON])?);
            Packet::Disconnect
        }
        _ => return Err(Error::Invalid),
    };
    ensure(c.0.is_empty()).map(|_| packet)
}

/// The number in a `$memoryLimit` payload.
pub fn decimal(payload: &[u8]) -> Option<usize> {
    let mut c = Cursor(payload);
    let digits = c.text().ok()?;
    let valid = c.0.is_empty() && !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit());
    valid.then(|| digits.parse().unwrap_or(usize::MAX))
}

fn varint(mut n: usize) -> Vec<u8> {
    let mut out = Vec::new();
    while n >= 0x80 {
        out.push(n as u8 | 0x80);
        n >>= 7;
    }
    out.push(n as u8);
    out
}

fn text(s: &str) -> Vec<u8> {
    [&varint(s.len()), s.as_bytes()].concat()
}

pub fn frame(first: u8, fields: &[&[u8]]) -> Frame {
    let mut out = vec![first];
    out.extend(varint(fields.iter().map(|f| f.len()).sum()));
    fields.iter().for_each(|f| out.extend_from_slice(f));
    Arc::new(out)
}

impl Props {
    fn encode(&self) -> Vec<u8> {
        let pairs = [
            (TIMEOUT, self.timeout.map(|n| n.to_be_bytes().to_vec())),
            (DESTINATION, self.destination.as_deref().map(text)),
            (PACKET_ID, self.packet_id.map(|n| n.to_be_bytes().to_vec())),
            (SERVERS, self.servers.as_deref().map(text)),
            (MESSAGE_ID, self.message_id.map(|n| n.to_be_bytes().to_vec())),
            (TOPIC, self.topic.as_deref().map(text)),
            (STATE, self.state.map(|n| vec![n])),
        ];
        let mut block = Vec::new();
        for (id, value) in pairs {
            if let Some(value) = value {
                block.push(id);
                block.extend(value);
            }
        }
        match u8::try_from(block.len()) {
            Ok(length) if on(PropsLengthInOneByte) => [vec![length], block].concat(),
            _ => [varint(block.len()), block].concat(),
        }
    }
}

impl Publish {
    pub fn frame(&self) -> Frame {
        let topic = if self.flags & RESPONSE != 0 { Vec::new() } else { text(&self.topic) };
        frame(0x30 | self.flags, &[&topic, &self.props.encode(), &self.payload])
    }

    /// The message as a neighbour gets it.
    pub fn numbered(&self, packet_id: Option<u16>) -> Frame {
        Publish { props: Props { packet_id, ..self.props.clone() }, ..self.clone() }.frame()
    }

    /// The Timeout in milliseconds, unless it is absent or 0.
    pub fn lifetime(&self) -> Option<u64> {
        self.props.timeout.filter(|&t| t > 0).map(|t| t as u64 * 1000)
    }
}

pub fn broker_connect(keep_alive: u16, id: &str) -> Frame {
    frame(0x12, &[&keep_alive.to_be_bytes(), &text(id)])
}

pub fn connack(reason: u8, servers: Option<Text>) -> Frame {
    frame(0x20, &[&[reason], &Props { servers, ..Props::default() }.encode()])
}

pub fn msgack(number: u16, topic: Text) -> Frame {
    let props = Props { message_id: Some(number), topic: Some(topic), ..Props::default() };
    frame(0x40, &[&props.encode()])
}

pub fn reqack(state: u8, id: u16, destination: Option<Text>, topic: Option<Text>) -> Frame {
    let (state, packet_id) = (Some(state), Some(id));
    frame(0x50, &[&Props { state, packet_id, destination, topic, ..Props::default() }.encode()])
}

pub fn subscribe(id: u16, filter: &str) -> Frame {
    frame(0x80, &[&id.to_be_bytes(), &text(filter)])
}

pub fn suback(id: u16, reason: u8) -> Frame {
    frame(0x90, &[&id.to_be_bytes(), &[0, 0, reason]])
}

pub fn unsuback(id: u16, reason: u8) -> Frame {
    frame(0xb0, &[&id.to_be_bytes(), &[0, 0, reason]])
}

pub fn disconnect(reason: u8) -> Frame {
    frame(0xe0, &[&[0, reason, 0]])
}
