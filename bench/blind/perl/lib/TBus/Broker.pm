package TBus::Broker;
# The life of a connection: handshake, keep-alive, dispatch, and joining the mesh.
use v5.36;
use IO::Socket::IP;
use List::Util qw(min);
use Socket qw(getaddrinfo AI_NUMERICHOST SOCK_STREAM SOMAXCONN);
use TBus::Codec;
use TBus::Conn;
use TBus::Router;
use TBus::Switch;
use TBus::Timers;

use constant { HANDSHAKE_TIME => 6, MESH_KEEP_ALIVE => 10, GRACE => 0.25, MAX_REDIAL => 30 };

my ($clients, $neighbors) = (\%TBus::Router::clients, \%TBus::Router::neighbors);
my ($my_id, $client_limit, $seed);
my $client_count = 0;
my %calls;     # address => connection whose CONNACK is due
my %wanted;    # address => the delay and the timer for dialling it again

sub ignore ($conn, $packet) { }
sub pong ($conn, $packet)   { $conn->queue(encode(PINGRESP), 'urgent') }
sub bulk ($conn, $packet)   { $conn->{bulk} = $packet }

my %HANDLER = (
    accepted => { CONNECT, \&on_connect },
    dialed   => { CONNACK, \&on_connack },
    client   => {
        PUBLISH,     \&on_publish,
        SUBSCRIBE,   \&TBus::Router::subscribe,
        UNSUBSCRIBE, \&TBus::Router::unsubscribe,
        REQACK,      \&TBus::Router::client_request_ack,
        BULK,        \&bulk,
        PINGREQ,     \&pong,
    },
    neighbor => {
        PUBLISH,   \&on_publish,
        SUBSCRIBE, \&TBus::Router::fetch,
        MSGACK,    \&TBus::Router::message_ack,
        REQACK,    \&TBus::Router::neighbor_request_ack,
        BULK,      \&bulk,
        PINGREQ,   \&pong,
        PINGRESP,  \&ignore,
        SUBACK,    \&ignore,
    },
);

sub on_packet ($conn, $packet) {
    return $conn->end if $packet->{type} == DISCONNECT;
    my $handler = $HANDLER{ $conn->{state} }{ $packet->{type} }
        or return kick($conn, 128, 'unexpected packet');
    return if $conn->{ended} && $packet->{type} != PUBLISH;
    $handler->($conn, $packet);
}

sub on_malformed ($conn, $why) {
    return turn_away($conn, 129, $why)
        if $conn->{state} eq 'accepted' && ord($conn->{in}) >> 4 == CONNECT;
    kick($conn, 128, $why);
}

sub kick ($conn, $reason, $why) {
    return $conn->end if $conn->{state} eq 'accepted' || $conn->{state} eq 'dialed';
    $conn->{kicked} = 1;
    $conn->end(encode(DISCONNECT, reason => $reason, why => $why));
}

sub turn_away ($conn, $reason, $why, @more) {
    $conn->end(encode(CONNACK, reason => $reason, why => $why, @more));
}

sub on_publish ($conn, $packet) {
    return TBus::Router::response($conn, $packet) if $packet->{flags} & RESPONSE;
    return kick($conn, 128, 'invalid topic') unless TBus::Topics::valid_topic($packet->{topic});
    return TBus::Router::set_memory_limit($packet) if $packet->{topic} eq '$memoryLimit';
    my $request = $packet->{flags} & REQUEST;
    my $route   = $conn->{state} eq 'client'
        ? ($request ? \&TBus::Router::client_request   : \&TBus::Router::client_message)
        : ($request ? \&TBus::Router::neighbor_request : \&TBus::Router::neighbor_message);
    $route->($conn, $packet);
}

sub await_handshake ($conn) {
    $conn->{timer} = after(HANDSHAKE_TIME, sub { $conn->end });
}

sub server_reference () { (servers => %$neighbors ? join(';', sort keys %$neighbors) : undef) }

sub on_connect ($conn, $packet) {
    my $id = $packet->{id};
    return turn_away($conn, 129, 'empty client id') unless length $id;
    if ($clients->{$id} || $neighbors->{$id}) {
        $conn->{id} = $id if $ON{'refused-connect-unregisters'};
        return turn_away($conn, 132, 'id in use');
    }
    if ($packet->{flags} & BROKER_CONNECT) {
        if (my $call = $calls{$id}) {    # each has dialled the other: the lower id's call stands
            return turn_away($conn, 132, 'already calling') if $my_id le $id;
            $call->end;
        }
        $conn->queue(encode(CONNACK, reason => 0, server_reference()));
        return establish($conn, 'neighbor', $id, $packet->{keep_alive});
    }
    return turn_away($conn, 131, 'client limit reached', server_reference())
        if defined $client_limit && $client_count >= $client_limit;
    $client_count++;
    $conn->queue(encode(CONNACK, reason => 0));
    establish($conn, 'client', $id, $packet->{keep_alive});
    TBus::Router::resume($conn, $packet->{flags} & CLEAN_START);
}

sub establish ($conn, $state, $id, $keep_alive) {
    @$conn{qw(state id)} = ($state, $id);
    ($state eq 'client' ? $clients : $neighbors)->{$id} = $conn;
    cancel(delete $conn->{timer});
    watch_silence($conn, $keep_alive + GRACE) if $keep_alive;
}

# Packets only note their time. The timer looks at that when it fires, and sets itself again.
sub watch_silence ($conn, $allowed) {
    my $excused = $conn->paused && !$ON{'keep-alive-runs-while-paused'}
        || $ON{'half-packet-stops-keep-alive'} && length $conn->{in};
    my $left = $excused ? $allowed : $conn->{heard} + $allowed - now();
    if ($left > 0) {
        $conn->{timer} = after($left, sub { watch_silence($conn, $allowed) });
        return;
    }
    $conn = $clients->{ $conn->{id} } // $conn if $ON{'old-keep-alive-hits-successor'};
    kick($conn, 141, 'keep-alive ran out');
}

sub on_ended ($conn) {
    my ($state, $id) = @$conn{qw(state id)};
    cancel(delete $conn->{timer}) unless $ON{'old-keep-alive-hits-successor'} && $state eq 'client';
    cancel(delete $conn->{ping_timer});
    if ($state eq 'neighbor') {
        delete $neighbors->{$id};
        $TBus::Router::lost{$id} = 1 if $ON{'returning-neighbor-skipped'};
    }
    elsif (defined $id) {
        delete $clients->{$id};
        $client_count-- if $state eq 'client';
        TBus::Router::unsubscribe_all($conn);
    }
    my $address = $conn->{address} // return;
    delete $calls{$address} if $state eq 'dialed';
    dial_later($address);
}

sub on_released ($conn) {
    return unless $conn->{state} eq 'client';
    $client_count-- if $ON{'kicked-client-counted-twice'} && $conn->{kicked};
    delete $clients->{ $conn->{id} } if $ON{'late-close-unregisters-successor'};
}

# The mesh

sub join_broker ($address) {
    return if $address eq $my_id || $address !~ /\A.+:[0-9]{1,5}\z/;
    $wanted{$address} //= { delay => 1 };
    dial($address);
}

sub dial_later ($address) {
    my $plan = $wanted{$address};
    cancel($plan->{timer});
    $plan->{timer} = after($plan->{delay}, sub { dial($address) });
    $plan->{delay} = min(2 * $plan->{delay}, MAX_REDIAL);
}

sub dial ($address) {
    return if $calls{$address};
    return dial_later($address) if $neighbors->{$address};
    my ($host, $port) = $address =~ /\A(.+):([0-9]+)\z/;
    # Looking up a name blocks, so it is not done for the addresses that peers supply.
    my $flags = $address eq ($seed // '') || $host eq 'localhost' ? 0 : AI_NUMERICHOST;
    my ($error, $place) = getaddrinfo($host, $port, { socktype => SOCK_STREAM, flags => $flags });
    my $socket;
    return dial_later($address) if $error || !socket $socket, $place->{family}, SOCK_STREAM, 0;
    $socket->blocking(0);
    connect $socket, $place->{addr} or $!{EINPROGRESS} or return dial_later($address);

    my $conn = $calls{$address} = TBus::Conn->new($socket, 'dialed');
    $conn->{address} = $address;
    $conn->queue(
        encode(CONNECT, flags => BROKER_CONNECT, keep_alive => MESH_KEEP_ALIVE, id => $my_id));
    await_handshake($conn);
}

sub on_connack ($conn, $packet) {
    my $address = $conn->{address};
    return $conn->end if $packet->{reason} || $neighbors->{$address};
    delete $calls{$address};
    $wanted{$address}{delay} = 1;
    establish($conn, 'neighbor', $address, MESH_KEEP_ALIVE);
    keep_pinging($conn);
    join_broker($_) for grep { !$neighbors->{$_} } split /;/, $packet->{servers} // '';
}

sub keep_pinging ($conn) {
    $conn->{ping_timer} = after(MESH_KEEP_ALIVE / 2, sub {
        $conn->queue(encode(PINGREQ), 'urgent');
        keep_pinging($conn);
    });
}

sub run (%opt) {
    my $listener = IO::Socket::IP->new(
        LocalHost => $opt{ip}, LocalPort => $opt{port}, Listen => SOMAXCONN, ReuseAddr => 1,
    ) or die "cannot listen on $opt{ip}:$opt{port}: $@\n";
    $TBus::Router::broker_id = $my_id = "$opt{ip}:" . $listener->sockport;
    $client_limit = $opt{'client-limit'};
    %TBus::Conn::on = (
        accepted  => \&await_handshake,
        packet    => \&on_packet,
        malformed => \&on_malformed,
        stalled   => sub ($conn) { kick($conn, 128, 'not reading') },
        ended     => \&on_ended,
        released  => \&on_released,
    );
    join_broker($seed = "$opt{'neighbor-ip'}:$opt{'neighbor-port'}") if defined $opt{'neighbor-ip'};
    TBus::Conn::loop($listener);
}

1;
