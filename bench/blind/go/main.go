// Command tbusd is a TBus broker. Each connection has a reading and a writing goroutine, and one
// router goroutine owns every table.
package main

import (
	"flag"
	"log"
	"net"
	"strconv"
	"time"
)

// switches holds what --fault can turn on; broker.toml describes each.
var switches = map[string]*bool{}

func option(name string) *bool {
	switches[name] = new(bool)
	return switches[name]
}

var (
	longPropertiesOffset = option("long-properties-shift-payload")
	varintBoundary       = option("length-encoding-boundary")
	filterUnchecked      = option("filter-utf8-unchecked")
	bodyOverread         = option("large-body-overread")
	earlyRelease         = option("buffer-released-mid-write")
	wholeSeconds         = option("keep-alive-whole-seconds")
	writesKeepAlive      = option("writes-restart-keep-alive")
	noDeadlineInBody     = option("no-keep-alive-inside-packet")
	routerWaits          = option("router-waits-for-subscriber")
	lateTeardown         = option("late-close-unregisters-successor")
	doubleDecrement      = option("kicked-client-counted-out-twice")
	doubleClose          = option("disconnect-after-refusal-panics")
	resumeFirst          = option("responses-before-connack")
	cleanupSkips         = option("cleanup-skips-filters")
	emptyLevels          = option("empty-levels-collapse")
	pruneParent          = option("prune-takes-parent")
	adjacentDedupe       = option("dedupe-adjacent-only")
	zeroIsForever        = option("timeout-zero-never-expires")
	expiryLeak           = option("expired-items-keep-their-place")
	expiryInOrder        = option("expiry-stops-at-first-live-item")
	limitPerPriority     = option("limit-per-priority")
	evictOwnPriority     = option("evicts-within-own-priority")
	pagesReversed        = option("stored-pages-reversed")
	responseAliased      = option("stored-response-aliases-buffer")
	staleTimer           = option("stale-timer-ends-new-request")
	takerForgotten       = option("stored-request-taker-forgotten")
	numberReuse          = option("message-number-wraps-onto-live")
	sharedNumbers        = option("requests-share-message-numbers")
	asyncForward         = option("forwarding-reorders")
	repeatNotForwarded   = option("repeat-subscribe-not-forwarded")
	lastAckOnly          = option("bulk-last-msgack-only")
	dialedRelays         = option("dialed-link-is-relayed")
	blockingHandshake    = option("handshake-blocks-router")

	journalSync     = option("journal-sync")
	singleResponder = option("single-responder")
	otherChoices    = option("other-choices")
)

func main() {
	ip := flag.String("ip", "127.0.0.1", "address to listen on")
	port := flag.Int("port", 5035, "port to listen on")
	limit := flag.Int("client-limit", -1, "the most clients at a time; negative for any number")
	peerIP := flag.String("neighbor-ip", "", "address of a broker whose mesh to join")
	peerPort := flag.Int("neighbor-port", 0, "port of that broker")
	fault := flag.String("fault", "", "a fault or variant from broker.toml")
	flag.Parse()
	if *fault != "" {
		if switches[*fault] == nil {
			log.Fatalf("unknown fault %q", *fault)
		}
		*switches[*fault] = true
	}
	if (*peerIP == "") != (*peerPort == 0) {
		log.Fatal("--neighbor-ip and --neighbor-port go together")
	}
	ln, err := net.Listen("tcp", net.JoinHostPort(*ip, strconv.Itoa(*port)))
	if err != nil {
		log.Fatal(err)
	}
	r := newRouter(net.JoinHostPort(*ip, strconv.Itoa(ln.Addr().(*net.TCPAddr).Port)), *limit)
	if *peerIP != "" {
		r.join(net.JoinHostPort(*peerIP, strconv.Itoa(*peerPort)))
	}
	go r.run()
	for {
		sock, err := ln.Accept()
		if err != nil {
			log.Print(err)
			time.Sleep(50 * time.Millisecond)
			continue
		}
		newConn(sock, r.events).start()
	}
}
