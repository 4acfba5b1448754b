package TBus::Router;
# What becomes of subscriptions, messages, requests and responses.
use v5.36;
use List::Util qw(reduce);
use TBus::Codec;
use TBus::Store;
use TBus::Switch;
use TBus::Timers;
use TBus::Topics;

use constant DEFAULT_LIFE => 5;    # seconds that a request without Timeout stays open

our $broker_id;
our %clients;      # id => connection
our %neighbors;    # id => connection
our %lost;         # ids of neighbours whose link broke
my %own;           # ResponseDestination => PacketId => request of a local client
my %relayed;       # the same, for the requests of neighbours
my ($last_message, $turn) = (0, 0);

sub destination ($client_id) { "$broker_id/$client_id" }

sub forward ($bytes) {
    my @ids = grep { !$lost{$_} } keys %neighbors;
    $neighbors{$_}->queue($bytes) for @ids;
    return @ids;
}

# Sends a PUBLISH to the local subscribers of its topic, and returns them.
sub deliver ($from, $packet) {
    my @hits = TBus::Topics::hits($packet->{topic}) or return;
    my %matches;
    my @takers = grep { !$matches{ $_->{serial} }++ } @hits;
    @takers = @hits if $ON{'overlap-doubles-mesh-traffic'} && $from->{state} eq 'neighbor';
    if ($ON{'single-taker'}) {
        @takers = sort { $a->{serial} <=> $b->{serial} } grep { $_ != $from } @takers;
        @takers = $takers[ $turn++ % @takers ] if @takers && $packet->{flags} & REQUEST;
    }
    my $bytes = encode(PUBLISH, %$packet);
    for my $conn (@takers) {
        $conn->{queued} += length($bytes) * ($matches{ $conn->{serial} } - 1)
            if $ON{'overlap-leaks-backlog'};
        $conn->queue($bytes) unless seen_before($conn, $packet);
    }
    return @takers;
}

sub seen_before ($conn, $packet) {
    return 0 unless $ON{'dedupe-drops-older'} && $packet->{counter};
    return 1 if $packet->{counter} <= ($conn->{counter} // 0);
    $conn->{counter} = $packet->{counter};
    return 0;
}

# Returns how many items were evicted.
sub trim_store () {
    my @evicted = TBus::Store::trim();
    for my $item (@evicted) {
        my $request = $item->{request} or next;
        finish($request);
        my $requester = $clients{ $request->{client} } or next;
        $requester->queue(encode(REQACK, pid => $request->{pid}, state => EVICTED));
    }
    return scalar @evicted;
}

sub set_memory_limit ($packet) {
    my $digits = whole_string($packet->{payload}) // return;
    return unless $digits =~ /\A[0-9]+\z/;
    TBus::Store::set_limit(0 + $digits);
    trim_store();
}

# Subscriptions

sub subscribe ($conn, $packet) {
    my ($pid, $filter) = @$packet{qw(pid filter)};
    return $conn->queue(encode(SUBACK, pid => $pid, reason => 143, why => 'invalid filter'))
        unless TBus::Topics::valid_filter($filter);
    my $again = $conn->{filters}{$filter}++;
    TBus::Topics::add($filter, $conn);
    $conn->queue(encode(SUBACK, pid => $pid, reason => 0));
    return if $again && $ON{'resubscribe-not-forwarded'};

    for my $item (TBus::Store::matching($filter)) {
        my $stored = $item->{packet};
        TBus::Store::remove($item);
        if (my $request = $item->{request}) {
            delete $request->{item};
            push $request->{takers}->@*, $conn;
        }
        $conn->queue(encode(PUBLISH, %$stored)) unless seen_before($conn, $stored);
    }
    forward(encode(SUBSCRIBE, %$packet));
}

sub unsubscribe ($conn, $packet) {
    my $held = delete $conn->{filters}{ $packet->{filter} };
    TBus::Topics::remove($packet->{filter}, $conn) if $held;
    $conn->queue(encode(UNSUBACK, pid => $packet->{pid}, reason => $held ? 0 : 17));
}

sub unsubscribe_all ($conn) {
    TBus::Topics::remove($_, $conn) for keys((delete $conn->{filters} // {})->%*);
}

# A neighbour's SUBSCRIBE gets copies. The items stay until it acknowledges them.
sub fetch ($conn, $packet) {
    return unless TBus::Topics::valid_filter($packet->{filter});
    for my $item (TBus::Store::matching($packet->{filter})) {
        my %copy = $item->{packet}->%*;
        if ($item->{request}) { $item->{request}{neighbors}{ $conn->{id} } = 1 }
        else { $copy{pid} = $item->{number} unless $ON{'fetched-message-unnumbered'} }
        $conn->queue(encode(PUBLISH, %copy));
    }
}

# Messages

sub client_message ($conn, $packet) {
    delete @$packet{qw(pid dest)};
    $packet->{counter} = ++$last_message;
    my @takers = deliver($conn, $packet);
    my $number;
    if (!@takers && $packet->{timeout} && !$conn->{gone}) {
        my $item = TBus::Store::add($packet);
        my $evicted = trim_store();
        TBus::Store::remove($item) if $evicted && $ON{'evicting-drops-newcomer'};
        $number = $item->{number} if TBus::Store::holds($item);
    }
    forward(encode(PUBLISH, %$packet, pid => $number)) if %neighbors;
}

sub neighbor_message ($conn, $packet) {
    my ($number) = delete @$packet{qw(pid dest)};
    my @takers = deliver($conn, $packet);
    $conn->queue(encode(MSGACK, mid => $number, topic => $packet->{topic}))
        if @takers && defined $number;
}

sub message_ack ($conn, $packet) {
    return unless defined $packet->{mid};
    my $item = TBus::Store::by_number(@$packet{qw(topic mid)});
    if    ($item)                       { TBus::Store::remove($item) }
    elsif ($ON{'late-msgack-is-fatal'}) { $conn->end(encode(DISCONNECT, reason => 128)) }
}

# Requests. One has an item while it, or its response, is in the store.

sub find ($table, $dest, $pid) { defined $dest && $table->{$dest} && $table->{$dest}{$pid} }

sub begin ($table, $packet, @takers) {
    my $request = { table => $table, takers => \@takers, %$packet{qw(dest pid topic timeout)} };
    $request->{timer} = after($packet->{timeout} || DEFAULT_LIFE, sub { finish($request) });
    return $table->{ $packet->{dest} }{ $packet->{pid} } = $request;
}

sub unstore ($request) { TBus::Store::remove(delete $request->{item} // return) }

sub finish ($request) {
    my ($table, $dest, $pid) = @$request{qw(table dest pid)};
    cancel(delete $request->{timer});
    unstore($request);
    delete $table->{$dest}{$pid};
    delete $table->{$dest} unless $table->{$dest}->%*;
}

sub abort ($request) {
    return unless $request;
    finish($request);
    return if $request->{answered};
    my $bytes = encode(REQACK, %$request{qw(dest pid topic)}, state => CANCELED);
    $_->queue($bytes)
        for $request->{takers}->@*, map { $neighbors{$_} // () } keys $request->{neighbors}->%*;
}

sub client_request ($conn, $packet) {
    $packet->{dest} = destination($conn->{id});
    abort(find(\%own, @$packet{qw(dest pid)}));
    my $request = begin(\%own, $packet, deliver($conn, $packet));
    $request->{client} = $conn->{id};
    return if $request->{takers}->@*;
    $request->{neighbors} = { map { $_ => 1 } forward(encode(PUBLISH, %$packet)) };
    return unless $packet->{timeout};
    $request->{item} = TBus::Store::add($packet, $request);
    trim_store();
}

sub neighbor_request ($conn, $packet) {
    return unless defined $packet->{dest};
    abort(find(\%relayed, @$packet{qw(dest pid)}));
    my @takers = deliver($conn, $packet) or return;
    begin(\%relayed, $packet, @takers);
    $conn->queue(encode(REQACK, %$packet{qw(dest pid topic)}, state => DELIVERED));
}

sub client_request_ack ($conn, $packet) {
    abort(find(\%own, destination($conn->{id}), $packet->{pid})) if $packet->{state} == CANCELED;
}

sub neighbor_request_ack ($conn, $packet) {
    my @key = @$packet{qw(dest pid)};
    return abort(find(\%relayed, @key)) if $packet->{state} == CANCELED;
    my $request = find(\%own, @key) or return;
    return if $packet->{state} != DELIVERED || $request->{answered};
    $request->{neighbors}{ $conn->{id} } = 1;
    unstore($request);
}

sub origin ($dest) {
    return $neighbors{ $dest =~ s{/[^/]*\z}{}r } if $ON{'origin-cut-at-last-slash'};
    my $id = reduce { length $a > length $b ? $a : $b }
        grep { rindex($dest, "$_/", 0) == 0 } keys %neighbors;
    return defined $id ? $neighbors{$id} : undef;
}

sub response ($conn, $packet) {
    my @key         = @$packet{qw(dest pid)};
    my $from_client = $conn->{state} eq 'client';
    if (my $request = find(\%own, @key)) {
        # No local client can have seen a request that is still in the store.
        answer($request, $packet) unless $request->{answered} || $request->{item} && $from_client;
    }
    elsif ($from_client and $request = find(\%relayed, @key)) {
        finish($request);
        my $origin = origin($packet->{dest}) or return;
        $origin->queue(encode(PUBLISH, %$packet));
    }
}

sub answer ($request, $packet) {
    my $requester = $clients{ $request->{client} };
    $requester->queue(encode(PUBLISH, %$packet)) if $requester;
    return finish($request) if $requester || !$request->{timeout};
    unstore($request);
    @$request{qw(answered item)} = (1, TBus::Store::add($packet, $request));
    if ($ON{'stored-response-outlives-timeout'}) {
        cancel($request->{timer});
        $request->{timer} = after($request->{timeout}, sub { finish($request) });
    }
    trim_store();
}

# Settles what a client's earlier connections left behind.
sub resume ($conn, $clean_start) {
    my @requests = values(($own{ destination($conn->{id}) } // {})->%*);
    if ($clean_start) {
        abort($_) for @requests;
        return;
    }
    my @items = sort { $b->{rank} <=> $a->{rank} || $a->{age} <=> $b->{age} }
        map { $_->{answered} ? $_->{item} : () } @requests;
    for my $item (@items) {
        $item->{packet}{flags} = RESPONSE if $ON{'stored-response-loses-priority'};
        $conn->queue(encode(PUBLISH, $item->{packet}->%*));
        finish($item->{request}) unless $ON{'stored-response-repeated'};
    }
}

1;
