package TBus::Switch;
# The faults and legal variants that --fault can switch on. broker.toml describes each.
use v5.36;
use Exporter 'import';
our @EXPORT = qw(%ON);
our %ON;

my @FAULTS = qw(
    split-length-refused long-properties-shift-payload write-not-resumed lax-utf8
    zero-payload-emptied refused-connect-unregisters late-close-unregisters-successor
    kicked-client-counted-twice keep-alive-runs-while-paused half-packet-stops-keep-alive
    old-keep-alive-hits-successor trailing-slash-ignored stored-filter-is-regex
    prune-takes-children overlap-doubles-mesh-traffic overlap-leaks-backlog dedupe-drops-older
    congestion-pauses-everyone bulk-outlives-refusal not-stored-after-hang-up limit-per-priority
    expired-messages-keep-places stored-order-as-text stored-response-outlives-timeout
    stored-response-repeated stored-response-loses-priority message-number-not-wrapped
    late-msgack-is-fatal resubscribe-not-forwarded fetched-message-unnumbered
    origin-cut-at-last-slash returning-neighbor-skipped evicting-drops-newcomer
);
my @VARIANTS = qw(
    synced-log single-taker other-choices
);

sub enable ($name) { $ON{$name} = grep { $_ eq $name } @FAULTS, @VARIANTS }

1;
