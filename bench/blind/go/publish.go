package main

import (
	"container/heap"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	limitTopic     = "$memoryLimit"
	defaultTimeout = 5 // seconds for which a request without a Timeout is open
)

type requestKey struct {
	dest string
	id   uint16
}

func (r *router) subscribe(c *conn, p *packet) {
	if !validFilter(p.topic) {
		r.send(&packet{kind: tSuback, id: p.id, reason: badFilter}, c)
		return
	}
	repeat := c.filters[p.topic]
	if !repeat {
		c.filters[p.topic] = true
		r.tree.add(p.topic, c)
	}
	r.send(&packet{kind: tSuback, id: p.id}, c)
	for _, e := range r.store.matching(p.topic) {
		r.deliver(e.packet, c)
		if !e.request {
			r.forget(e)
			continue
		}
		r.store.remove(e)
		if !*takerForgotten {
			e.takers = append(e.takers, c)
		}
	}
	if !repeat || !*repeatNotForwarded {
		r.send(p, r.links...)
	}
}

func (r *router) unsubscribe(c *conn, p *packet) {
	ack := packet{kind: tUnsuback, id: p.id, reason: noSubscription}
	if c.filters[p.topic] {
		delete(c.filters, p.topic)
		r.tree.remove(p.topic, c)
		ack.reason = 0
	}
	r.send(&ack, c)
}

// fetch answers a neighbour's SUBSCRIBE. The items stay stored until they are acknowledged.
func (r *router) fetch(c *conn, p *packet) {
	if !validFilter(p.topic) {
		return
	}
	if *otherChoices {
		r.send(&packet{kind: tSuback, id: p.id}, c)
	}
	for _, e := range r.store.matching(p.topic) {
		r.send(&e.packet, c)
		if e.request {
			e.takers = slices.DeleteFunc(e.takers, func(t *conn) bool { return t.id == c.id })
			e.takers = append(e.takers, c)
		}
	}
}

// deliver sends a message or request to local subscribers.
func (r *router) deliver(p packet, to ...*conn) {
	if p.flags&fRequest == 0 {
		p.props &= 1 << pTimeout
	}
	if *otherChoices {
		p.props &^= 1 << pTimeout
	}
	r.send(&p, to...)
}

func (r *router) publish(c *conn, p *packet) {
	switch {
	case p.flags&fResponse != 0:
		r.respond(c, p)
	case !validTopic(p.topic):
		r.kick(c, unspecified)
	case p.topic == limitTopic:
		if limit, ok := parseLimit(p.payload); ok {
			r.store.limit = limit
			r.evict(nil)
		}
	case p.flags&fRequest == 0:
		r.message(c, p, r.audience(c, p))
	case c.role == client:
		r.request(c, p, r.audience(c, p))
	default:
		r.relay(c, p, r.audience(c, p))
	}
}

func (r *router) audience(c *conn, p *packet) []*conn {
	to := r.tree.subscribers(p.topic)
	if *singleResponder {
		to = slices.DeleteFunc(to, func(s *conn) bool { return s == c })
		if p.flags&fRequest != 0 && len(to) > 1 {
			return to[r.serial%uint64(len(to)):][:1]
		}
	}
	return to
}

func (r *router) message(c *conn, p *packet, to []*conn) {
	r.deliver(*p, to...)
	numbered := p.has(pPacketID)
	p.props &= 1 << pTimeout
	if c.role == neighbor {
		if numbered && len(to) > 0 {
			const props = 1<<pMessageID | 1<<pTopic
			r.send(&packet{kind: tMsgack, props: props, messageID: p.id, topic: p.topic}, c)
		}
		if *dialedRelays && c.outgoing {
			others := slices.DeleteFunc(slices.Clone(r.links), func(l *conn) bool { return l == c })
			r.send(p, others...)
		}
		return
	}
	timeout := p.timeout
	if *zeroIsForever && timeout == 0 && p.has(pTimeout) {
		timeout = math.MaxUint32
	}
	if len(to) == 0 && timeout > 0 {
		e := r.track(p.detach(), timeout)
		r.store.add(e)
		if r.evict(e); e.slot != nil {
			p = &e.packet
		}
	}
	r.send(p, r.links...)
}

func (r *router) request(c *conn, p *packet, to []*conn) {
	p.dest = r.id + "/" + c.id
	p.props |= 1 << pDest
	e := r.open(p)
	e.owner = c.id
	if r.owned[c.id] == nil {
		r.owned[c.id] = map[*entry]bool{}
	}
	r.owned[c.id][e] = true
	if len(to) > 0 {
		e.takers = to
		r.deliver(*p, to...)
		return
	}
	e.takers = slices.Clone(r.links)
	r.send(p, r.links...)
	if e.durable {
		e.packet = p.detach()
		r.store.add(e)
		r.evict(e)
	}
}

// relay hands a neighbour's request to local subscribers.
func (r *router) relay(c *conn, p *packet, to []*conn) {
	if len(to) == 0 || !p.has(pDest) || strings.HasPrefix(p.dest, r.id+"/") {
		return
	}
	e := r.open(p)
	e.via, e.takers = c.id, to
	r.deliver(*p, to...)
	r.send(e.report(stateDelivered), c)
}

// open enters a request in the table, in place of an older one with its number.
func (r *router) open(p *packet) *entry {
	key := requestKey{p.dest, p.id}
	if old := r.requests[key]; old != nil {
		r.cancel(old)
	}
	timeout := p.timeout
	if timeout == 0 {
		timeout = defaultTimeout
	}
	e := r.track(packet{topic: p.topic}, timeout)
	e.request, e.key, e.durable = true, key, p.timeout > 0
	r.requests[key] = e
	return e
}

func (e *entry) report(state byte) *packet {
	return &packet{
		kind: tReqack, props: 1<<pDest | 1<<pPacketID | 1<<pTopic | 1<<pState,
		dest: e.key.dest, id: e.key.id, topic: e.packet.topic, state: state,
	}
}

func (r *router) respond(c *conn, p *packet) {
	e := r.requests[requestKey{p.dest, p.id}]
	if e == nil || e.answered() || c.role == client && e.slot != nil ||
		c.role == neighbor && e.owner == "" {
		return
	}
	if e.owner == "" {
		origin, _, _ := strings.Cut(p.dest, "/")
		if link := r.lookup(origin, neighbor); link != nil {
			r.send(p, link)
		} else if link := r.lookup(e.via, neighbor); link != nil {
			r.send(p, link)
		}
	} else if requester := r.lookup(e.owner, client); requester != nil {
		r.send(p, requester)
	} else if e.durable {
		r.store.remove(e)
		if e.packet = p.detach(); *responseAliased {
			e.packet.payload = p.payload
		}
		r.store.add(e)
		r.evict(e)
		return
	}
	r.forget(e)
}

func (r *router) reqack(c *conn, p *packet) {
	if c.role == client {
		p.dest = r.id + "/" + c.id
	}
	e := r.requests[requestKey{p.dest, p.id}]
	switch {
	case e == nil || e.answered():
	case p.state == stateCanceled && (c.role == client || e.owner == ""):
		r.cancel(e)
	case p.state == stateDelivered && c.role == neighbor:
		r.store.remove(e)
	}
}

func (r *router) cancel(e *entry) {
	if !e.answered() {
		for i, c := range e.takers {
			if link := r.lookup(c.id, neighbor); link != nil && c.role == neighbor {
				e.takers[i] = link // the link may have been lost and made anew
			}
		}
		r.send(e.report(stateCanceled), e.takers...)
	}
	r.forget(e)
}

// resume settles what a client's earlier connections left open.
func (r *router) resume(c *conn, clean bool) {
	for _, e := range slices.SortedFunc(maps.Keys(r.owned[c.id]), deliveryOrder) {
		if clean {
			r.cancel(e)
		} else if e.answered() {
			r.send(&e.packet, c)
			r.forget(e)
		}
	}
}

func (r *router) evict(newest *entry) {
	for e := r.store.victim(newest); e != nil; e = r.store.victim(newest) {
		if c := r.lookup(e.owner, client); c != nil && !e.answered() {
			const props = 1<<pPacketID | 1<<pState
			r.send(&packet{kind: tReqack, props: props, id: e.key.id, state: stateEvicted}, c)
		}
		r.forget(e)
	}
}

func (r *router) lookup(id string, as role) *conn {
	if c := r.conns[id]; c != nil && c.role == as {
		return c
	}
	return nil
}

// track makes an entry that expires after so many seconds.
func (r *router) track(p packet, seconds uint32) *entry {
	r.serial++
	e := &entry{packet: p, serial: r.serial}
	e.deadline = r.now.Add(time.Duration(seconds) * time.Second)
	heap.Push(&r.timers, e)
	return e
}

// forget takes an entry out of every table, and tells nobody.
func (r *router) forget(e *entry) {
	r.store.remove(e)
	if e.timer >= 0 && !(*staleTimer && e.request) {
		heap.Remove(&r.timers, e.timer)
	}
	if r.requests[e.key] == e {
		delete(r.requests, e.key)
		if delete(r.owned[e.owner], e); len(r.owned[e.owner]) == 0 {
			delete(r.owned, e.owner)
		}
	}
}
