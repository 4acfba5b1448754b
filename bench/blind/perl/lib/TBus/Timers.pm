package TBus::Timers;
# A binary heap of timers. Each knows its place in the heap, so that it can be cancelled.
use v5.36;
use Exporter 'import';
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);
our @EXPORT = qw(now after cancel);

use constant { DUE => 0, CODE => 1, PLACE => 2 };

my @heap;

sub now () { clock_gettime(CLOCK_MONOTONIC) }

# Puts a timer into the hole at $i, and moves it up or down to where it belongs.
sub settle ($timer, $i) {
    my $due = $timer->[DUE];
    while ($i > 0) {
        my $parent = ($i - 1) >> 1;
        last if $heap[$parent][DUE] <= $due;
        ($heap[$i] = $heap[$parent])->[PLACE] = $i;
        $i = $parent;
    }
    while ((my $child = 2 * $i + 1) < @heap) {
        $child++ if $child < $#heap && $heap[ $child + 1 ][DUE] < $heap[$child][DUE];
        last if $heap[$child][DUE] >= $due;
        ($heap[$i] = $heap[$child])->[PLACE] = $i;
        $i = $child;
    }
    ($heap[$i] = $timer)->[PLACE] = $i;
    return $timer;
}

sub after ($seconds, $code) { settle([ now() + $seconds, $code ], scalar @heap) }

sub cancel ($timer) {
    return unless $timer && $timer->[CODE];
    $timer->[CODE] = undef;
    my $last = pop @heap;
    settle($last, $timer->[PLACE]) if $last != $timer;
}

sub time_to_next () { @heap ? $heap[0][DUE] - now() : 60 }

sub run_until ($time) {
    while (@heap && $heap[0][DUE] <= $time) {
        my $timer = $heap[0];
        my $code  = $timer->[CODE];
        cancel($timer);
        $code->();
    }
}

1;
