package main

import (
	"cmp"
	"container/list"
	"math"
	"slices"
	"strings"
	"time"
)

// An entry is a stored message, or an open request together with its stored response, if any.
type entry struct {
	packet   packet // in the form in which neighbours get it
	deadline time.Time
	serial   uint64        // order of arrival
	timer    int           // position in the heap, or -1
	slot     *list.Element // position in the store, or nil
	age      uint64        // order of storing

	// Requests only.
	request bool
	key     requestKey
	owner   string // the local requester; empty if a neighbour forwarded the request
	via     string // that neighbour
	durable bool   // it had a Timeout, so its response may be stored
	takers  []*conn
}

func (e *entry) answered() bool { return e.packet.flags&fResponse != 0 }

// lane ranks an entry for eviction: the lowest goes first.
func (e *entry) lane() int {
	lane := int(e.packet.flags & fPriority)
	if e.request {
		lane++
	}
	return lane
}

// timers is a heap of entries, the next to expire first.
type timers []*entry

func (t timers) Len() int { return len(t) }

func (t timers) Less(i, j int) bool {
	if *expiryInOrder {
		return t[i].serial < t[j].serial
	}
	return t[i].deadline.Before(t[j].deadline)
}

func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timer, t[j].timer = i, j
}

func (t *timers) Push(x any) {
	x.(*entry).timer = len(*t)
	*t = append(*t, x.(*entry))
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	e := (*t)[last]
	(*t)[last], *t, e.timer = nil, (*t)[:last], -1
	return e
}

// A shelf holds the stored messages and requests of one topic.
type shelf struct {
	entries  map[*entry]bool
	numbered map[uint16]*entry
}

type store struct {
	lanes        [4]list.List
	shelves      map[string]*shelf
	count, limit int
	clock        uint64
	lastNumber   uint16
}

// add stores e, and numbers it if it is a message. The caller then evicts down to the limit.
func (s *store) add(e *entry) {
	s.count++
	s.clock++
	e.age, e.slot = s.clock, s.lanes[e.lane()].PushBack(e)
	if e.answered() {
		return
	}
	sh := s.shelves[e.packet.topic]
	if sh == nil {
		sh = &shelf{map[*entry]bool{}, map[uint16]*entry{}}
		s.shelves[e.packet.topic] = sh
	}
	sh.entries[e] = true
	if e.request {
		if *sharedNumbers {
			sh.numbered[e.packet.id] = e
		}
		return
	}
	// A topic that has used up its numbers falls back on 0, which no MSGACK deletes.
	e.packet.props |= 1 << pPacketID
	for e.packet.id = 0; e.packet.id == 0 && len(sh.numbered) < math.MaxUint16; {
		s.lastNumber = s.lastNumber%math.MaxUint16 + 1
		if sh.numbered[s.lastNumber] == nil || *numberReuse {
			e.packet.id, sh.numbered[s.lastNumber] = s.lastNumber, e
		}
	}
}

func (s *store) remove(e *entry) {
	if e.slot == nil {
		return
	}
	s.lanes[e.lane()].Remove(e.slot)
	e.slot, e.packet.payload = nil, nil
	s.count--
	if sh := s.shelves[e.packet.topic]; sh != nil {
		if sh.numbered[e.packet.id] == e {
			delete(sh.numbered, e.packet.id)
		}
		if delete(sh.entries, e); len(sh.entries) == 0 {
			delete(s.shelves, e.packet.topic)
		}
	}
}

func (s *store) numbered(topic string, number uint16) *entry {
	if sh := s.shelves[topic]; sh != nil {
		return sh.numbered[number]
	}
	return nil
}

// victim returns the next entry to evict, or nil if the limit holds. newest may be nil.
func (s *store) victim(newest *entry) *entry {
	lanes, count := s.lanes[:], s.count
	if newest != nil && (*limitPerPriority || *evictOwnPriority) {
		own := lanes[newest.lane()&fPriority:][:2]
		if n := own[0].Len() + own[1].Len(); *limitPerPriority {
			lanes, count = own, n
		} else if n > 1 {
			lanes = own
		}
	}
	for i := 0; i < len(lanes) && count > s.limit; i++ {
		if lane := &lanes[i]; lane.Len() > 0 && *otherChoices {
			return lane.Back().Value.(*entry)
		} else if lane.Len() > 0 {
			return lane.Front().Value.(*entry)
		}
	}
	return nil
}

// matching returns the messages and requests for a filter, in the order of delivery.
func (s *store) matching(filter string) (found []*entry) {
	collect := func(sh *shelf) {
		for e := range sh.entries {
			found = append(found, e)
		}
	}
	if strings.HasSuffix(filter, "#") {
		for topic, sh := range s.shelves {
			if matches(filter, topic) {
				collect(sh)
			}
		}
	} else if sh := s.shelves[filter]; sh != nil {
		collect(sh)
	}
	slices.SortFunc(found, deliveryOrder)
	if *pagesReversed {
		pages := slices.Collect(slices.Chunk(found, 20))
		slices.Reverse(pages)
		return slices.Concat(pages...)
	}
	return found
}

func deliveryOrder(a, b *entry) int {
	return cmp.Or(b.lane()&fPriority-a.lane()&fPriority, cmp.Compare(a.age, b.age))
}

// parseLimit reads the payload of a PUBLISH to $memoryLimit.
func parseLimit(payload []byte) (limit int, ok bool) {
	c := cursor{b: payload}
	digits := c.block()
	for _, d := range digits {
		c.require(d >= '0' && d <= '9')
		limit = min(limit*10+int(d-'0'), math.MaxInt/16)
	}
	return limit, !c.bad && len(digits) > 0 && len(c.b) == 0
}
