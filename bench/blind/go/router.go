package main

import (
	"container/heap"
	"maps"
	"net"
	"slices"
	"strings"
	"time"
)

const (
	linkKeepAlive = 10 * time.Second
	redialTime    = 2 * time.Second
)

type happening int

const (
	arrived happening = iota
	violated
	fellSilent
	lost
	pingDue
	dialDone // from is nil if the call failed
)

type event struct {
	what   happening
	from   *conn
	packet packet
	buf    *buffer
	addr   string
}

// A peer is a broker that this one is meant to call whenever they have no link.
type peer struct {
	calling bool
	call    *conn // the call whose CONNACK is due
	next    time.Time
}

type router struct {
	id          string
	events      chan event
	now, synced time.Time
	source      *conn // whose packet is being handled

	conns                map[string]*conn // clients and neighbours
	links                []*conn
	peers                map[string]*peer
	clients, clientLimit int

	tree     tree
	store    store
	timers   timers
	serial   uint64
	requests map[requestKey]*entry
	owned    map[string]map[*entry]bool // open requests by local requester
}

func newRouter(id string, clientLimit int) *router {
	return &router{
		id: id, clientLimit: clientLimit, events: make(chan event, 64),
		conns: map[string]*conn{}, peers: map[string]*peer{},
		store:    store{limit: 500, shelves: map[string]*shelf{}},
		requests: map[requestKey]*entry{}, owned: map[string]map[*entry]bool{},
	}
}

func (r *router) run() {
	tick := time.Tick(time.Second)
	for {
		select {
		case ev := <-r.events:
			if *journalSync && time.Since(r.synced) > 25*time.Millisecond {
				time.Sleep(5 * time.Millisecond)
				r.synced = time.Now()
			}
			r.expire()
			r.dispatch(&ev)
		case <-tick:
			r.expire()
			for addr := range r.peers {
				r.join(addr)
			}
		}
	}
}

func (r *router) dispatch(ev *event) {
	c := ev.from
	switch ev.what {
	case arrived:
		r.source = c
		r.handle(c, &ev.packet)
		r.source = nil
		ev.buf.release()
	case violated:
		if c.role == accepted && ev.packet.kind == tConnect && !c.closed {
			r.refuse(c, badConnect)
		}
		r.kick(c, unspecified)
	case fellSilent:
		r.kick(c, keepAliveOver)
	case lost:
		if !c.closed {
			r.end(c)
		} else if c.role == client && *lateTeardown {
			delete(r.conns, c.id)
		} else if c.role == client && c.kicked && *doubleDecrement {
			r.clients--
		}
	case pingDue:
		r.send(&packet{kind: tPingreq}, c)
	case dialDone:
		r.greet(ev.addr, c)
	}
}

func (r *router) handle(c *conn, p *packet) {
	if c.closed && !(*doubleClose && p.kind == tDisconnect) {
		return
	}
	switch {
	case p.kind == tDisconnect:
		r.end(c)
	case c.role == accepted && p.kind == tConnect:
		r.connect(c, p)
	case c.role == dialed && p.kind == tConnack:
		r.linked(c, p)
	case c.role == accepted || c.role == dialed:
		r.end(c)
	case p.kind == tBulk:
		for i := range p.inner {
			if *lastAckOnly && i+1 < len(p.inner) && c.role == neighbor &&
				p.inner[i].kind == tMsgack && p.inner[i+1].kind == tMsgack {
				continue
			}
			r.handle(c, &p.inner[i])
		}
	case p.kind == tPublish:
		r.publish(c, p)
	case p.kind == tReqack:
		r.reqack(c, p)
	case p.kind == tPingreq:
		r.send(&packet{kind: tPingresp}, c)
	case c.role == client && p.kind == tSubscribe:
		r.subscribe(c, p)
	case c.role == client && p.kind == tUnsubscribe:
		r.unsubscribe(c, p)
	case c.role == neighbor && p.kind == tSubscribe:
		r.fetch(c, p)
	case c.role == neighbor && p.kind == tMsgack:
		if e := r.store.numbered(p.topic, p.messageID); e != nil && p.has(pMessageID) {
			r.forget(e)
		}
	case c.role == neighbor && (p.kind == tSuback || p.kind == tPingresp):
	default:
		r.kick(c, unspecified)
	}
}

// send queues one encoding of p for each connection, and pauses the source if a queue is long.
func (r *router) send(p *packet, to ...*conn) {
	if len(to) == 0 {
		return
	}
	buf := p.encode()
	defer buf.release()
	for _, c := range to {
		buf.refs.Add(1)
		if *asyncForward && c.role == neighbor && p.kind == tPublish {
			go c.out.push(buf)
			continue
		}
		if *routerWaits {
			c.out.waitBelow(4 * longQueue)
		}
		limit := highWater
		if c == r.source && c.role == neighbor {
			limit *= 4 // two busy brokers must not stop reading each other over acknowledgements
		}
		if c.out.push(buf) > limit && r.source != nil {
			select {
			case r.source.congested <- &c.out:
			default:
			}
		}
	}
}

func (r *router) connect(c *conn, p *packet) {
	id, broker := p.topic, p.flags&fBrokerConnect != 0
	crossed := broker && r.peers[id] != nil && r.peers[id].call != nil && r.id < id
	switch {
	case id == "":
		r.refuse(c, badConnect)
	case r.conns[id] != nil || crossed:
		r.refuse(c, idInUse)
	case broker:
		r.send(r.connack(0, true), c)
		c.id = id
		r.addLink(c)
	case r.clientLimit >= 0 && r.clients >= r.clientLimit:
		r.refuse(c, brokerFull)
	default:
		c.id, c.role, c.filters = id, client, map[string]bool{}
		r.conns[id] = c
		r.clients++
		if *resumeFirst {
			r.resume(c, p.flags&fCleanStart != 0)
		}
		r.send(r.connack(0, false), c)
		r.resume(c, p.flags&fCleanStart != 0)
	}
}

func (r *router) connack(reason uint16, withLinks bool) *packet {
	p := &packet{kind: tConnack, reason: reason}
	if withLinks && len(r.links) > 0 {
		var ids []string
		for _, link := range r.links {
			ids = append(ids, link.id)
		}
		p.props, p.servers = 1<<pServers, strings.Join(ids, ";")
	}
	return p
}

func (r *router) refuse(c *conn, reason uint16) {
	r.send(r.connack(reason, reason == brokerFull), c)
	r.end(c)
}

// kick ends a connection, and tells it why if it got past the handshake.
func (r *router) kick(c *conn, reason uint16) {
	if c.closed {
		return
	}
	if c.role == client || c.role == neighbor {
		r.send(&packet{kind: tDisconnect, reason: reason}, c)
	}
	c.kicked = true
	r.end(c)
}

func (r *router) end(c *conn) {
	c.closed = true
	close(c.ended)
	c.out.close()
	switch c.role {
	case dialed:
		r.hungUp(c.id)
	case neighbor:
		delete(r.conns, c.id)
		r.links = slices.DeleteFunc(r.links, func(link *conn) bool { return link == c })
	case client:
		delete(r.conns, c.id)
		r.clients--
		filters := slices.Sorted(maps.Keys(c.filters))
		for i := 0; i < len(filters); i++ {
			r.tree.remove(filters[i], c)
			if *cleanupSkips {
				filters = slices.Delete(filters, i, i+1)
			}
		}
		c.filters = nil
	}
}

// join calls a broker, unless there is a link or a call already, or the last one has just failed.
func (r *router) join(addr string) {
	if _, _, err := net.SplitHostPort(addr); err != nil || addr == r.id || r.conns[addr] != nil {
		return
	}
	if r.peers[addr] == nil {
		r.peers[addr] = &peer{}
	}
	if p := r.peers[addr]; !p.calling && !r.now.Before(p.next) {
		p.calling = true
		go func() {
			ev := event{what: dialDone, addr: addr}
			if sock, err := net.DialTimeout("tcp", addr, handshakeTime); err == nil {
				ev.from = newConn(sock, r.events)
			}
			r.events <- ev
		}()
	}
}

func (r *router) hungUp(addr string) { r.peers[addr] = &peer{next: r.now.Add(redialTime)} }

func (r *router) greet(addr string, c *conn) {
	if c == nil {
		r.hungUp(addr)
		return
	}
	c.id, c.role, c.outgoing, c.link = addr, dialed, true, true
	c.keepAlive.Store(int64(linkKeepAlive))
	c.start()
	if r.conns[addr] != nil {
		r.end(c)
		return
	}
	r.peers[addr].call = c
	seconds := uint16(linkKeepAlive / time.Second)
	r.send(&packet{kind: tConnect, flags: fBrokerConnect, keepAlive: seconds, topic: r.id}, c)
	if *blockingHandshake {
		<-c.spoke
	}
}

func (r *router) linked(c *conn, p *packet) {
	if p.reason != 0 || r.conns[c.id] != nil {
		r.end(c)
		return
	}
	r.hungUp(c.id)
	r.addLink(c)
	for _, addr := range strings.Split(p.servers, ";") {
		r.join(addr)
	}
	go func() {
		for {
			select {
			case <-time.After(linkKeepAlive / 2):
				r.events <- event{what: pingDue, from: c}
			case <-c.ended:
				return
			}
		}
	}()
}

func (r *router) addLink(c *conn) {
	c.role, r.conns[c.id] = neighbor, c
	r.links = append(r.links, c)
}

func (r *router) expire() {
	r.now = time.Now()
	for len(r.timers) > 0 && !r.now.Before(r.timers[0].deadline) {
		e := heap.Pop(&r.timers).(*entry)
		if *staleTimer && e.request && r.requests[e.key] != nil {
			e = r.requests[e.key]
		}
		if *expiryLeak && e.slot != nil {
			r.store.count++
		}
		r.forget(e)
	}
}
