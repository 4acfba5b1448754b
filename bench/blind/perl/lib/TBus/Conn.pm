package TBus::Conn;
# Non-blocking connections and the poll loop. A connection hands whole packets to the callbacks
# of its owner, a few hundred at a turn, and is not read while it overfills another's output.
use v5.36;
use Errno qw(EAGAIN EINTR EMFILE ENFILE);
use IO::Poll qw(POLLIN POLLOUT POLLERR POLLHUP);
use List::Util qw(any max min);
use Socket qw(IPPROTO_TCP TCP_NODELAY SOL_SOCKET SO_SNDBUF SHUT_WR MSG_PEEK);
use Time::HiRes ();
use TBus::Codec;
use TBus::Switch;
use TBus::Timers;

use constant {
    POLLRDHUP    => $^O eq 'linux' ? 0x2000 : 0,
    CHUNK        => 256 << 10,
    OUT_BUFFER   => 64 << 10,    # beyond this, packets wait in the backlog
    TURN         => 256,         # packets that one connection is served before the others
    HIGH_WATER   => 4 << 20,     # queued bytes at which senders are paused
    MAX_OUT      => 32 << 20,    # urgent packets pause their sender only beyond this
    STALL_TIME   => 4,
    STALL_BYTES  => 128 << 10,   # the least that a congested peer must take in STALL_TIME
    LINGER       => 3,
};

our %on;         # the owner's callbacks: accepted, packet, malformed, stalled, ended, released
my $poll = IO::Poll->new;
my %conns;       # file number => connection
my %busy;        # serial => connection that may have whole packets in its buffer
my %dirty;       # serial => connection with new output
my %congested;   # serial => connection above HIGH_WATER
my $serving;     # the connection whose packet is being handled
my $last_serial = 0;

sub new ($class, $socket, $state) {
    $socket->blocking(0);
    setsockopt $socket, IPPROTO_TCP, TCP_NODELAY, 1;
    setsockopt $socket, SOL_SOCKET, SO_SNDBUF, CHUNK;    # small, so that progress can be seen
    my $self = bless {
        socket => $socket, state => $state, serial => ++$last_serial, heard => now(),
        in => '', out => '', backlog => [], queued => 0, taken => 0,
        waits_for => {}, waiters => {},
    }, $class;
    $conns{ fileno $socket } = $self;
    $self->watch;
    return $self;
}

sub paused ($self) {
    return 0 if $self->{hung_up} || $self->{ended};
    return 1 if $ON{'congestion-pauses-everyone'} && %congested;
    return scalar $self->{waits_for}->%*;
}

sub watch ($self) {
    my $socket = $self->{socket} or return;
    my $mask = $self->{eof} ? 0 : $self->paused ? POLLRDHUP : POLLIN;
    $mask |= POLLOUT if length $self->{out}
        && !($ON{'write-not-resumed'} && $self->{taken} && !$self->{ended});
    $poll->mask($socket, $mask);
}

# An urgent packet passes the backlog, so that a slow reader still gets its PINGRESP in time.
sub queue ($self, $bytes, $urgent = 0) {
    return if $self->{ended} || $self->{deaf};
    my $direct = $urgent || !$self->{backlog}->@* && length($self->{out}) < OUT_BUFFER;
    if ($direct) { $self->{out} .= $bytes }
    else         { push $self->{backlog}->@*, $bytes }
    $self->{queued} += length $bytes;
    $dirty{ $self->{serial} } = $self;
    return if $self->{queued} <= HIGH_WATER;

    $self->congest unless $congested{ $self->{serial} };
    return if !$serving || $serving->{ended} || $urgent && length($self->{out}) < MAX_OUT;
    # Two brokers that each waited for the other to read would wait for ever.
    return if $serving->{state} eq 'neighbor' && $self->{state} eq 'neighbor';
    $serving->{waits_for}{ $self->{serial} } = 1;
    $self->{waiters}{ $serving->{serial} } = $serving;
}

sub congest ($self) {
    $congested{ $self->{serial} } = $self;
    my $mark = $self->{taken};
    $self->{stall_timer} = after(STALL_TIME, sub {
        $self->flush;
        return unless $congested{ $self->{serial} };
        $self->{taken} - $mark < STALL_BYTES ? $on{stalled}->($self) : $self->congest;
    });
}

sub relieve ($self) {
    delete $congested{ $self->{serial} } or return;
    cancel(delete $self->{stall_timer});
    my @waiters = values(($ON{'congestion-pauses-everyone'} ? \%conns : $self->{waiters})->%*);
    $self->{waiters} = {};
    for my $waiter (grep { !$_->{ended} } @waiters) {
        delete $waiter->{waits_for}{ $self->{serial} };
        $waiter->{heard} = now() unless $ON{'keep-alive-runs-while-paused'};
        $busy{ $waiter->{serial} } = $waiter;
        $waiter->watch;
    }
}

sub flush ($self) {
    my $socket = $self->{socket} or return;
    while (length $self->{out}) {
        my $n = syswrite $socket, $self->{out}, CHUNK;
        unless (defined $n) {
            last if $! == EAGAIN || $! == EINTR;
            # The peer has gone, but what it sent before that is still to be served.
            @$self{qw(deaf out backlog queued)} = (1, '', [], 0);
            last;
        }
        substr $self->{out}, 0, $n, '';
        $self->{queued} -= $n;
        $self->{taken}  += $n;
        my $backlog = $self->{backlog};
        $self->{out} .= shift @$backlog while @$backlog && length($self->{out}) < OUT_BUFFER;
    }
    $self->relieve if $self->{queued} <= HIGH_WATER;
    unless (length $self->{out}) {
        undef $self->{out};    # gives the memory back
        $self->{out} = '';
        return $self->release if $self->{ended} && $self->{eof};
        shutdown $socket, SHUT_WR if $self->{ended};
    }
    $self->watch;
}

sub fill ($self) {
    my $n = sysread $self->{socket}, my $bytes, CHUNK;
    return if !defined $n && ($! == EAGAIN || $! == EINTR);
    $self->{eof} = $self->{hung_up} = 1 unless $n;
    if ($self->{ended}) {
        $self->flush if $self->{eof};
        return;
    }
    $self->{in} .= $bytes if $n;
    $busy{ $self->{serial} } = $self;
    if ($n && $ON{'not-stored-after-hang-up'}) {
        my $from = recv $self->{socket}, my $next, 1, MSG_PEEK;
        $self->{gone} = defined $from && !length $next;
    }
}

# One step through a BULK, which is walked twice: to check all of it, and then to serve it.
sub bulk_step ($self, $bulk) {
    my ($buf, $at) = (\$bulk->{payload}, $bulk->{at} // 0);
    if ($at == length $$buf) {
        $bulk->{at} = 0;
        delete $self->{bulk} if $bulk->{checked}++;
        return 0;
    }
    my ($start, $end) = frame($buf, $at) or die "packet in BULK is cut off\n";
    my $packet = decode(vec($$buf, $at, 8), $buf, $start, $end);
    die "packet not allowed in BULK\n" if $packet->{type} == BULK || $packet->{type} == CONNECT;
    $bulk->{at} = $end;
    return $bulk->{checked} ? $packet : 0;
}

# Returns a packet, 0 after a step that yields none, or undef if more input is needed.
sub next_packet ($self) {
    return $self->bulk_step($self->{bulk}) if $self->{bulk};
    my ($start, $end) = frame(\$self->{in}, 0) or return undef;
    my $packet = decode(vec($self->{in}, 0, 8), \$self->{in}, $start, $end);
    substr $self->{in}, 0, $end, '';
    return $packet;
}

sub serve ($self) {
    my $time = now();
    $serving = $self;
    for (1 .. TURN) {
        my $finishing = $ON{'bulk-outlives-refusal'} && $self->{bulk};
        if ($self->{ended} && !$finishing || $self->paused) {
            delete $busy{ $self->{serial} };
            last;
        }
        my $packet = eval { $self->next_packet };
        if (defined $packet) {
            $self->{heard} = $time;
            $on{packet}->($self, $packet) if $packet;
        }
        elsif ($@) {
            delete $self->{bulk};
            $on{malformed}->($self, $@ =~ s/\n\z//r);
        }
        else {
            delete $busy{ $self->{serial} };
            $self->end if $self->{eof};
            last;
        }
    }
    $serving = undef;
    $self->watch;
}

# Ends the session at once. The socket stays until the peer has had its last packet.
sub end ($self, $farewell = '') {
    return if $self->{ended};
    $self->{out} .= join '', splice($self->{backlog}->@*), $farewell unless $self->{deaf};
    @$self{qw(ended in)} = (1, '');
    $dirty{ $self->{serial} } = $self;
    $self->relieve;
    $on{ended}->($self);
    $self->linger;
}

sub linger ($self) {
    my $mark = $self->{taken};
    $self->{linger_timer} = after(LINGER, sub {
        length $self->{out} && $self->{taken} > $mark ? $self->linger : $self->release;
    });
}

sub release ($self) {
    my $socket = delete $self->{socket} or return;
    cancel(delete $self->{linger_timer});
    $poll->remove($socket);
    delete $conns{ fileno $socket };
    close $socket;
    delete @$self{qw(in out bulk)};
    $on{released}->($self);
}

sub accept_all ($listener) {
    while (accept my $socket, $listener) {
        $on{accepted}->(TBus::Conn->new($socket, 'accepted'));
    }
    return unless $! == EMFILE || $! == ENFILE;
    $poll->remove($listener);
    after(0.1, sub { $poll->mask($listener, POLLIN) });
}

sub by_age (@list) { sort { $a->{serial} <=> $b->{serial} } @list }

sub ready ($self) {
    my $events = $poll->events($self->{socket});
    $self->{hung_up} = 1 if $events & (POLLRDHUP | POLLHUP | POLLERR);
    $dirty{ $self->{serial} } = $self if $events & (POLLOUT | POLLHUP | POLLERR);
    return if !($events & ~POLLOUT) || $self->{eof} || $busy{ $self->{serial} };
    $self->paused ? $self->watch : $self->fill;
}

sub loop ($listener) {
    $listener->blocking(0);
    $poll->mask($listener, POLLIN);
    while (1) {
        my $wait = %busy || %dirty ? 0 : max(0, min(60, TBus::Timers::time_to_next() + 0.001));
        my @sockets = $poll->poll($wait) > 0 ? $poll->handles(0xffff) : ();
        my $woke = now();
        $_->ready for map { $conns{ fileno $_ } // () } @sockets;
        Time::HiRes::sleep(0.003) if $ON{'synced-log'} && %busy;
        $_->serve for by_age(values %busy);
        accept_all($listener) if any { $_ == $listener } @sockets;
        TBus::Timers::run_until($woke);
        $_->flush for by_age(delete @dirty{ keys %dirty });
    }
}

1;
