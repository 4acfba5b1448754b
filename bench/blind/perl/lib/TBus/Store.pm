package TBus::Store;
# The bounded store. An item has a packet, and a request unless it is a plain message.
# Items wait in four lanes, which are emptied in order when the store is over its limit.
use v5.36;
use List::Util qw(first);
use TBus::Codec;
use TBus::Switch;
use TBus::Timers;
use TBus::Topics;

my $limit = 500;
my @lanes = map { { count => 0, ages => [] } } 1 .. 4;    # ages may name items that have gone
my %items;                                                # age => item
my %by_topic;                                             # topic => age => item
my %numbered;                                             # topic => message number => item
my ($last_age, $last_number) = (0, 0);

sub next_number ($topic) {
    my $taken = $numbered{$topic} // {};
    return ++$last_number if $ON{'message-number-not-wrapped'};
    return undef if keys %$taken >= 0xffff;
    do { $last_number = $last_number % 0xffff + 1 } while $taken->{$last_number};
    return $last_number;
}

# The caller trims the store afterwards.
sub add ($packet, $request = undef) {
    my $rank = ($packet->{flags} & PRIORITY ? 2 : 0) + ($request ? 1 : 0);
    my $item = { packet => $packet, request => $request, rank => $rank, age => ++$last_age };
    my $topic = $packet->{topic};
    $items{$last_age} = $item;
    $by_topic{$topic}{$last_age} = $item if defined $topic;
    $lanes[$rank]{count}++;
    push $lanes[$rank]{ages}->@*, $last_age;
    return $item if $request;

    $item->{number} = next_number($topic);
    $numbered{$topic}{ $item->{number} } = $item if $item->{number};
    if ($ON{'expired-messages-keep-places'}) { $item->{stale_at} = now() + $packet->{timeout} }
    else { $item->{timer} = after($packet->{timeout}, sub { remove($item) }) }
    return $item;
}

sub holds ($item) { exists $items{ $item->{age} } }

sub unlink_from ($index, $topic, $key) {
    delete $index->{$topic}{$key};
    delete $index->{$topic} unless $index->{$topic}->%*;
}

sub remove ($item) {
    delete $items{ $item->{age} } or return;
    cancel(delete $item->{timer});
    my $topic = $item->{packet}{topic};
    unlink_from(\%by_topic, $topic, $item->{age})    if defined $topic;
    unlink_from(\%numbered, $topic, $item->{number}) if $item->{number};
    my $lane = $lanes[ $item->{rank} ];
    $lane->{count}--;
    $lane->{ages} = [ grep { $items{$_} } $lane->{ages}->@* ]
        if $lane->{ages}->@* > 2 * $lane->{count} + 64;
}

sub by_number ($topic, $number) { $numbered{$topic} && $numbered{$topic}{$number} }

# The messages and requests that a filter matches: priority ones first, then oldest first.
sub matching ($filter) {
    my @found = map { values $by_topic{$_}->%* } TBus::Topics::select_topics($filter, \%by_topic);
    remove($_) for grep { $_->{stale_at} && $_->{stale_at} < now() } @found;
    return sort {
        $b->{rank} >> 1 <=> $a->{rank} >> 1
            || ($ON{'stored-order-as-text'} ? $a->{age} cmp $b->{age} : $a->{age} <=> $b->{age})
    } grep { holds($_) } @found;
}

sub lane_to_trim () {
    unless ($ON{'limit-per-priority'}) {
        return keys %items > $limit ? (first { $_->{count} } @lanes) : undef;
    }
    for my $pair ([ @lanes[ 0, 1 ] ], [ @lanes[ 2, 3 ] ]) {
        return first { $_->{count} } @$pair if $pair->[0]{count} + $pair->[1]{count} > $limit;
    }
    return;
}

# Evicts down to the limit, and returns what was evicted.
sub trim () {
    my @evicted;
    while (my $lane = lane_to_trim()) {
        my $age  = $ON{'other-choices'} ? pop $lane->{ages}->@* : shift $lane->{ages}->@*;
        my $item = $items{$age} or next;
        remove($item);
        push @evicted, $item;
    }
    return @evicted;
}

sub set_limit ($count) { $limit = $count }

1;
