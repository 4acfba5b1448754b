package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"sync/atomic"
	"unicode/utf8"
)

const (
	tConnect, tConnack, tPublish, tMsgack, tReqack, tBulk = 1, 2, 3, 4, 5, 6
	tSubscribe, tSuback, tUnsubscribe, tUnsuback          = 8, 9, 10, 11
	tPingreq, tPingresp, tDisconnect                      = 12, 13, 14

	fCleanStart, fBrokerConnect    = 1, 2
	fRequest, fPriority, fResponse = 1, 2, 4

	// Property ids. All are below 64, so a set of them fits a uint64.
	pTimeout, pDest, pPacketID, pServers = 0x02, 0x08, 0x09, 0x1c
	pReason, pMessageID, pTopic, pState  = 0x1f, 0x2b, 0x2c, 0x2d

	noSubscription, unspecified, badConnect, brokerFull = 17, 128, 129, 131
	idInUse, keepAliveOver, badFilter                   = 132, 141, 143

	stateDelivered, stateCanceled, stateEvicted = 2, 6, 10
)

var errMalformed = errors.New("malformed packet")

// A buffer is pooled memory with a reference count, so that one encoding serves many queues.
type buffer struct {
	b    []byte
	refs atomic.Int32
}

// pools[i] holds free buffers of 64<<i bytes. Larger ones are left to the collector.
var pools [11]chan *buffer

func init() {
	for i := range pools {
		pools[i] = make(chan *buffer, 128)
	}
}

func sizeClass(n int) int { return bits.Len(uint(max(n, 64)-1)) - 6 }

func getBuffer(n int) (buf *buffer) {
	if class := sizeClass(n); class >= len(pools) {
		buf = &buffer{b: make([]byte, n)}
	} else {
		select {
		case buf = <-pools[class]:
		default:
			buf = &buffer{b: make([]byte, 64<<class)}
		}
	}
	buf.b = buf.b[:n]
	buf.refs.Store(1)
	return buf
}

func (buf *buffer) release() {
	if class := sizeClass(cap(buf.b)); buf.refs.Add(-1) == 0 && class < len(pools) {
		select {
		case pools[class] <- buf:
		default:
		}
	}
}

// A packet has the fields of every type. A decoded payload points into the buffer that was read.
type packet struct {
	kind, flags, state byte
	id, messageID      uint16
	keepAlive, reason  uint16
	timeout            uint32
	props              uint64
	topic              string // also a filter, or a client id
	dest, servers      string
	payload            []byte
	inner              []packet
}

func (p *packet) has(prop byte) bool { return p.props&(1<<prop) != 0 }

func readVarint(r io.ByteReader) (int, error) {
	for n, shift := 0, 0; shift < 28; shift += 7 {
		b, err := r.ReadByte()
		if err != nil {
			return 0, err
		}
		if b == 0 && shift > 0 {
			break
		}
		if n |= int(b&0x7f) << shift; b < 0x80 {
			return n, nil
		}
	}
	return 0, errMalformed
}

// A cursor reads fields. After an error it yields zeros, and bad stays set.
type cursor struct {
	b   []byte
	bad bool
}

func (c *cursor) require(ok bool) { c.bad = c.bad || !ok }

func (c *cursor) take(n int) (field []byte) {
	if c.require(n <= len(c.b)); !c.bad {
		field, c.b = c.b[:n], c.b[n:]
	}
	return field
}

func (c *cursor) number(size int) (n uint32) {
	for _, b := range c.take(size) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (c *cursor) u16() uint16 { return uint16(c.number(2)) }

func (c *cursor) ReadByte() (byte, error) {
	if b := c.take(1); !c.bad {
		return b[0], nil
	}
	return 0, errMalformed
}

func (c *cursor) block() []byte {
	n, err := readVarint(c)
	c.require(err == nil)
	return c.take(n)
}

func (c *cursor) text() string {
	b := c.block()
	c.require(utf8.Valid(b))
	return string(b)
}

func (c *cursor) properties(p *packet, required, optional uint64) (size int) {
	in := cursor{b: c.block()}
	size = len(in.b)
	for len(in.b) > 0 && !in.bad {
		id := byte(in.number(1))
		in.require((required|optional)&(1<<id) != 0 && !p.has(id))
		p.props |= 1 << id
		switch id {
		case pTimeout:
			p.timeout = in.number(4)
		case pDest:
			p.dest = in.text()
		case pPacketID:
			p.id = in.u16()
		case pServers:
			p.servers = in.text()
		case pReason:
			in.text()
		case pMessageID:
			p.messageID = in.u16()
		case pTopic:
			p.topic = in.text()
		case pState:
			p.state = byte(in.number(1))
		}
	}
	c.require(!in.bad && p.props&required == required)
	return size
}

func validHeader(first byte) bool {
	switch kind, flags := first>>4, first&15; kind {
	case 0, 7, 15:
		return false
	case tConnect:
		return flags < 4
	case tPublish:
		return flags < 8 && flags&(fRequest|fResponse) != fRequest|fResponse
	default:
		return flags == 0
	}
}

// decode parses a body. A MSGACK may lack its MessageId if it came over a link to a neighbour.
func decode(first byte, body []byte, link bool) (packet, bool) {
	p := packet{kind: first >> 4, flags: first & 15}
	c := cursor{b: body, bad: !validHeader(first)}
	switch p.kind {
	case tConnect:
		p.keepAlive, p.topic = c.u16(), c.text()
	case tConnack:
		p.reason = uint16(c.number(1))
		c.properties(&p, 0, 1<<pServers|1<<pReason)
	case tPublish:
		var required uint64
		if p.flags&fResponse != 0 {
			required = 1<<pDest | 1<<pPacketID
		} else if p.topic = c.text(); p.flags&fRequest != 0 {
			required = 1 << pPacketID
		}
		rest := c.b
		size := c.properties(&p, required, 1<<pTimeout|1<<pDest|1<<pPacketID)
		if *longPropertiesOffset && !c.bad {
			c.b = rest[1+size:]
		}
		p.payload = c.take(len(c.b))
	case tMsgack:
		c.properties(&p, 1<<pTopic, 1<<pMessageID)
		c.require(link || p.has(pMessageID))
	case tReqack:
		c.properties(&p, 1<<pPacketID|1<<pState, 1<<pDest|1<<pTopic)
	case tBulk:
		for len(c.b) > 0 && !c.bad {
			head, inside := byte(c.number(1)), c.block()
			if c.require(head>>4 != tBulk && head>>4 != tConnect); !c.bad {
				q, ok := decode(head, inside, link)
				c.require(ok)
				p.inner = append(p.inner, q)
			}
		}
	case tSubscribe, tUnsubscribe:
		if p.id = c.u16(); *filterUnchecked {
			p.topic = string(c.block())
		} else {
			p.topic = c.text()
		}
	case tSuback, tUnsuback:
		p.id = c.u16()
		c.properties(&p, 0, 1<<pReason)
		p.reason = c.u16()
	case tDisconnect:
		p.reason = c.u16()
		c.properties(&p, 0, 1<<pReason)
	}
	return p, !c.bad && len(c.b) == 0
}

var be = binary.BigEndian

func appendText(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

func appendProperties(out []byte, p *packet) []byte {
	b := make([]byte, 0, 96)
	for set := p.props; set != 0; set &= set - 1 {
		id := byte(bits.TrailingZeros64(set))
		switch b = append(b, id); id {
		case pTimeout:
			b = be.AppendUint32(b, p.timeout)
		case pDest:
			b = appendText(b, p.dest)
		case pPacketID:
			b = be.AppendUint16(b, p.id)
		case pServers:
			b = appendText(b, p.servers)
		case pMessageID:
			b = be.AppendUint16(b, p.messageID)
		case pTopic:
			b = appendText(b, p.topic)
		case pState:
			b = append(b, p.state)
		}
	}
	return append(binary.AppendUvarint(out, uint64(len(b))), b...)
}

// encode returns the packet's bytes in a buffer that the caller must release.
func (p *packet) encode() *buffer {
	b := make([]byte, 0, 160)
	switch p.kind {
	case tConnect:
		b = appendText(be.AppendUint16(b, p.keepAlive), p.topic)
	case tConnack:
		b = appendProperties(append(b, byte(p.reason)), p)
	case tPublish:
		if p.flags&fResponse == 0 {
			b = appendText(b, p.topic)
		}
		b = appendProperties(b, p)
	case tMsgack, tReqack:
		b = appendProperties(b, p)
	case tSubscribe:
		b = appendText(be.AppendUint16(b, p.id), p.topic)
	case tSuback, tUnsuback:
		b = be.AppendUint16(appendProperties(be.AppendUint16(b, p.id), p), p.reason)
	case tDisconnect:
		b = appendProperties(be.AppendUint16(b, p.reason), p)
	}
	size := len(b) + len(p.payload)
	buf := getBuffer(5 + size)
	out := append(buf.b[:0], p.kind<<4|p.flags)
	for ; size > 0x80 || size == 0x80 && !*varintBoundary; size >>= 7 {
		out = append(out, byte(size)|0x80)
	}
	buf.b = append(append(append(out, byte(size)), b...), p.payload...)
	return buf
}

// detach returns a copy that outlives the buffer which p was decoded from.
func (p *packet) detach() packet {
	q := *p
	q.payload = bytes.Clone(p.payload)
	return q
}
