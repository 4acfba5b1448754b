package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxPacket     = 16 << 20
	maxLinkPacket = 4 * maxPacket // a forwarded request has grown by its ResponseDestination
	handshakeTime = 7 * time.Second
	graceTime     = 250 * time.Millisecond // added to the keep-alive
	lingerTime    = 2 * time.Second

	frameCost  = 128      // what a queued packet counts for, beyond its bytes
	longQueue  = 1 << 20  // from here on a PINGRESP overtakes
	highWater  = 32 << 20 // from here on those who fill a queue are not read
	batchBytes = 64 << 10
	stallBytes = 128 << 10 // a congested peer must take this much in stallTime
	stallTime  = 4 * time.Second
)

// An outbox is the queue between the router and one writer. Pushing never blocks.
type outbox struct {
	mu             sync.Mutex
	changed        sync.Cond
	urgent, frames []*buffer
	cost           int
	started        bool // the first packet has left, so others may overtake
	closed, broken bool
}

// push takes over one reference to buf, and returns the size of the backlog.
func (o *outbox) push(buf *buffer) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed || o.broken {
		buf.release()
		return 0
	}
	if buf.b[0] == tPingresp<<4 && o.started && o.cost > longQueue {
		o.urgent = append(o.urgent, buf)
	} else {
		o.frames = append(o.frames, buf)
	}
	o.cost += len(buf.b) + frameCost
	o.changed.Broadcast()
	return o.cost
}

// next waits for packets to write. It returns none once the outbox is closed and empty.
func (o *outbox) next(batch []*buffer) []*buffer {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.cost == 0 && !o.closed {
		o.changed.Wait()
	}
	size := 0
	for _, q := range []*[]*buffer{&o.urgent, &o.frames} {
		for len(*q) > 0 && size < batchBytes {
			size += len((*q)[0].b) + frameCost
			batch = append(batch, (*q)[0])
			(*q)[0], *q = nil, (*q)[1:]
		}
	}
	o.cost -= size
	o.started = true
	o.changed.Broadcast()
	return batch
}

func (o *outbox) waitBelow(cost int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.cost > cost && !o.closed {
		o.changed.Wait()
	}
}

// pressing reports whether anybody is waiting for this queue to drain.
func (o *outbox) pressing() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.cost > highWater || o.closed
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.changed.Broadcast()
}

func (o *outbox) discard() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.broken, o.urgent, o.frames, o.cost = true, nil, nil, 0
	o.changed.Broadcast()
}

type role int

const (
	accepted role = iota
	dialed
	client
	neighbor
)

type conn struct {
	sock      *net.TCPConn
	events    chan<- event
	out       outbox
	congested chan *outbox  // queues that must drain before more is read
	spoke     chan struct{} // closed after the first packet, or the failure to read one
	ended     chan struct{} // closed by the router
	drained   chan struct{} // closed when the reader has finished
	keepAlive atomic.Int64
	outgoing  bool

	// Owned by the reader.
	greeted, link, inBody bool

	// Owned by the router.
	role           role
	closed, kicked bool
	id             string
	filters        map[string]bool
	mark           uint64 // the last lookup that found this client
}

func newConn(sock net.Conn, events chan<- event) *conn {
	c := &conn{
		sock: sock.(*net.TCPConn), events: events, congested: make(chan *outbox, 32),
		spoke: make(chan struct{}), ended: make(chan struct{}), drained: make(chan struct{}),
	}
	c.out.changed.L = &c.out.mu
	return c
}

func (c *conn) start() {
	c.sock.SetWriteBuffer(256 << 10)
	c.sock.SetReadDeadline(time.Now().Add(handshakeTime))
	go c.readLoop()
	go c.writeLoop()
}

func (c *conn) restartKeepAlive() {
	var deadline time.Time
	if d := time.Duration(c.keepAlive.Load()); d > 0 {
		now := time.Now()
		if *wholeSeconds {
			now = now.Truncate(time.Second)
		}
		deadline = now.Add(d + graceTime)
	}
	c.sock.SetReadDeadline(deadline)
}

// Read runs the keep-alive only while the socket is really being waited for.
func (c *conn) Read(b []byte) (int, error) {
	if c.greeted && c.inBody && *noDeadlineInBody {
		c.sock.SetReadDeadline(time.Time{})
	} else if c.greeted {
		c.restartKeepAlive()
	}
	return c.sock.Read(b)
}

func (c *conn) readPacket(in *bufio.Reader) (p packet, buf *buffer, err error) {
	first, err := in.ReadByte()
	if err != nil {
		return p, nil, err
	}
	if p.kind = first >> 4; !validHeader(first) {
		return p, nil, errMalformed
	}
	n, err := readVarint(in)
	if err != nil {
		return p, nil, err
	}
	if n > maxLinkPacket || n > maxPacket && !c.link {
		return p, nil, errMalformed
	}
	buf = getBuffer(n)
	room := buf.b
	if *bodyOverread && n > in.Size() {
		room = room[:cap(room)]
	}
	c.inBody = true
	_, err = io.ReadAtLeast(in, room, n)
	c.inBody = false
	if err == nil {
		var ok bool
		if p, ok = decode(first, buf.b, c.link); ok {
			return p, buf, nil
		}
		err = errMalformed
	}
	buf.release()
	return p, nil, err
}

func (c *conn) readLoop() {
	in := bufio.NewReader(c)
	for {
		for len(c.congested) > 0 {
			(<-c.congested).waitBelow(highWater)
		}
		p, buf, err := c.readPacket(in)
		if !c.greeted {
			c.greeted = true
			if p.kind == tConnect && !c.outgoing {
				c.link = p.flags&fBrokerConnect != 0
				c.keepAlive.Store(int64(p.keepAlive) * int64(time.Second))
			}
			close(c.spoke)
		}
		if err == nil {
			c.events <- event{what: arrived, from: c, packet: p, buf: buf}
			continue
		}
		if err == errMalformed {
			c.events <- event{what: violated, from: c, packet: packet{kind: p.kind}}
		} else if errors.Is(err, os.ErrDeadlineExceeded) {
			c.events <- event{what: fellSilent, from: c}
		}
		break
	}
	// Unread input would turn the close into a reset, and lose the last packet.
	c.sock.SetReadDeadline(time.Time{})
	io.Copy(io.Discard, c.sock)
	c.events <- event{what: lost, from: c}
	close(c.drained)
}

func (c *conn) writeLoop() {
	var batch []*buffer
	var space net.Buffers
	since, taken := time.Now(), int64(0)
	for {
		if batch = c.out.next(batch[:0]); len(batch) == 0 {
			break
		}
		space = space[:0]
		for _, buf := range batch {
			space = append(space, buf.b)
		}
		for rest := space; len(rest) > 0; {
			if taken >= stallBytes || !c.out.pressing() {
				since, taken = time.Now(), 0
			}
			c.sock.SetWriteDeadline(time.Now().Add(500 * time.Millisecond))
			n, err := rest.WriteTo(c.sock)
			taken += n
			if *earlyRelease {
				batch = releaseAll(batch)
			}
			if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				c.out.discard() // the reader reports the loss, after the last of the input
				break
			}
			if err != nil && taken < stallBytes && time.Since(since) > stallTime {
				c.out.discard()
				c.events <- event{what: violated, from: c}
				break
			}
		}
		batch = releaseAll(batch)
		if *writesKeepAlive && c.keepAlive.Load() > 0 {
			c.restartKeepAlive()
		}
	}
	c.sock.CloseWrite()
	select {
	case <-c.drained:
	case <-time.After(lingerTime):
	}
	c.sock.Close()
}

func releaseAll(batch []*buffer) []*buffer {
	for _, buf := range batch {
		buf.release()
	}
	clear(batch)
	return batch[:0]
}
