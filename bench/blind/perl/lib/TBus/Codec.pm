package TBus::Codec;
# The wire format. A packet is a hash of its fields and properties, and strings stay bytes.
# Decoding dies with a short reason when a packet is malformed.
use v5.36;
use Exporter 'import';
use TBus::Switch;

use constant {
    CONNECT => 1, CONNACK => 2, PUBLISH => 3, MSGACK => 4, REQACK => 5, BULK => 6,
    SUBSCRIBE => 8, SUBACK => 9, UNSUBSCRIBE => 10, UNSUBACK => 11,
    PINGREQ => 12, PINGRESP => 13, DISCONNECT => 14,
    CLEAN_START => 1, BROKER_CONNECT => 2,
    REQUEST => 1, PRIORITY => 2, RESPONSE => 4,
    DELIVERED => 2, CANCELED => 6, EVICTED => 10,
    MAX_PACKET => 16 << 20,
};
our @EXPORT = qw(
    CONNECT CONNACK PUBLISH MSGACK REQACK BULK SUBSCRIBE SUBACK UNSUBSCRIBE UNSUBACK PINGREQ
    PINGRESP DISCONNECT CLEAN_START BROKER_CONNECT REQUEST PRIORITY RESPONSE DELIVERED CANCELED
    EVICTED frame decode encode whole_string
);

my %PROPERTY = (
    0x02 => [ timeout => 'N' ], 0x08 => [ dest  => 's' ], 0x09 => [ pid => 'n' ],
    0x1c => [ servers => 's' ], 0x1f => [ why   => 's' ], 0x2b => [ mid => 'n' ],
    0x2c => [ topic   => 's' ], 0x2d => [ state => 'C' ],
);
my %WIDTH = (C => 1, n => 2, N => 4);

# A field is a name and a pack letter, 's' for a string, or the ids of a properties block.
my %LAYOUT = (
    CONNECT,     [ [ keep_alive => 'n' ], [ id => 's' ] ],
    CONNACK,     [ [ reason => 'C' ], [ props => [ 0x1c, 0x1f ] ] ],
    PUBLISH,     [ [ topic => 's' ], [ props => [ 0x02, 0x08, 0x09 ] ] ],
    MSGACK,      [ [ props => [ 0x2b, 0x2c ] ] ],
    REQACK,      [ [ props => [ 0x08, 0x09, 0x2c, 0x2d ] ] ],
    BULK,        [],
    SUBSCRIBE,   [ [ pid => 'n' ], [ filter => 's' ] ],
    SUBACK,      [ [ pid => 'n' ], [ props => [0x1f] ], [ reason => 'n' ] ],
    UNSUBSCRIBE, [ [ pid => 'n' ], [ filter => 's' ] ],
    UNSUBACK,    [ [ pid => 'n' ], [ props => [0x1f] ], [ reason => 'n' ] ],
    PINGREQ,     [],
    PINGRESP,    [],
    DISCONNECT,  [ [ reason => 'n' ], [ props => [0x1f] ] ],
);
my $RESPONSE_LAYOUT = [ $LAYOUT{ +PUBLISH }[1] ];

# Returns the value and the offset behind it, or nothing if it does not end before $end.
sub read_varint ($buf, $at, $end) {
    my $value = 0;
    for my $shift (0, 7, 14, 21) {
        return if $at >= $end;
        my $byte = vec $$buf, $at++, 8;
        $value |= ($byte & 0x7f) << $shift;
        next if $byte & 0x80;
        die "padded length\n" if $shift && !$byte;
        return ($value, $at);
    }
    die "length of more than four bytes\n";
}

# Returns where the body of the packet at $at starts and ends, or nothing if it is not whole.
sub frame ($buf, $at) {
    my $have = length $$buf;
    my ($size, $start) = read_varint($buf, $at + 1, $have);
    unless (defined $size) {
        die "invalid length\n" if $ON{'split-length-refused'} && $have > $at + 1;
        return;
    }
    die "packet too large\n" if $size > MAX_PACKET;
    return $start + $size <= $have ? ($start, $start + $size) : ();
}

sub check_utf8 ($text) {
    utf8::decode($text) or die "string is not UTF-8\n";
    return if $ON{'lax-utf8'};
    die "string is not Unicode\n" if $text =~ /[^\x{0}-\x{d7ff}\x{e000}-\x{10ffff}]/;
}

sub read_value ($kind, $buf, $at, $end) {
    my $size = $WIDTH{$kind};
    ($size, $at) = read_varint($buf, $at, $end) unless $size;
    die "field is cut off\n" if !defined $size || $at + $size > $end;
    my $bytes = substr $$buf, $at, $size;
    return (unpack($kind, $bytes), $at + $size) if $kind ne 's';
    check_utf8($bytes) if $bytes =~ /[\x80-\xff]/;
    return ($bytes, $at + $size);
}

sub read_properties ($packet, $allowed, $buf, $start, $end) {
    my ($size, $at) = read_varint($buf, $start, $end);
    die "properties are cut off\n" if !defined $size || $at + $size > $end;
    my $stop = $at + $size;
    while ($at < $stop) {
        my $id = vec $$buf, $at++, 8;
        die "property is not allowed\n" unless grep { $_ == $id } @$allowed;
        my ($name, $kind) = $PROPERTY{$id}->@*;
        die "property is repeated\n" if exists $packet->{$name};
        ($packet->{$name}, $at) = read_value($kind, $buf, $at, $stop);
    }
    return $ON{'long-properties-shift-payload'} ? $start + 1 + $size : $stop;
}

# The packets inside a BULK are left undecoded, as its payload.
sub decode ($first, $buf, $at, $end) {
    my ($type, $flags) = ($first >> 4, $first & 15);
    my $layout = $LAYOUT{$type} or die "reserved type\n";
    die "reserved flag\n" if $flags > ($type == PUBLISH ? 7 : $type == CONNECT ? 3 : 0);
    my @required = $type == MSGACK ? 'topic' : $type == REQACK ? qw(pid state) : ();
    if ($type == PUBLISH && $flags & (REQUEST | RESPONSE)) {
        die "both Request and Response\n" if $flags & REQUEST && $flags & RESPONSE;
        @required = $flags & REQUEST ? 'pid' : qw(pid dest);
        $layout   = $RESPONSE_LAYOUT if $flags & RESPONSE;
    }
    my %packet = (type => $type, flags => $flags);
    for my $field (@$layout) {
        my ($name, $kind) = @$field;
        if (ref $kind) { $at = read_properties(\%packet, $kind, $buf, $at, $end) }
        else           { ($packet{$name}, $at) = read_value($kind, $buf, $at, $end) }
    }
    exists $packet{$_} or die "required property is missing\n" for @required;
    if ($type == PUBLISH || $type == BULK) { $packet{payload} = substr $$buf, $at, $end - $at }
    elsif ($at != $end)                    { die "bytes left over\n" }
    return \%packet;
}

# The string that $bytes holds, if it holds one and nothing else.
sub whole_string ($bytes) {
    my ($text, $end) = eval { read_value('s', \$bytes, 0, length $bytes) };
    return defined $end && $end == length $bytes ? $text : undef;
}

sub counted ($bytes) {
    my ($n, $prefix) = (length $bytes, '');
    for (; $n > 0x7f; $n >>= 7) { $prefix .= chr($n & 0x7f | 0x80) }
    return $prefix . chr($n) . $bytes;
}

sub encode ($type, %packet) {
    my $flags  = $packet{flags} // 0;
    my $layout = $type == PUBLISH && $flags & RESPONSE ? $RESPONSE_LAYOUT : $LAYOUT{$type};
    my $body   = '';
    for my $field (@$layout) {
        my ($name, $kind) = @$field;
        unless (ref $kind) {
            $body .= $kind eq 's' ? counted($packet{$name}) : pack $kind, $packet{$name};
            next;
        }
        my $block = '';
        for my $id ($ON{'other-choices'} ? reverse @$kind : @$kind) {
            my ($property, $as) = $PROPERTY{$id}->@*;
            my $value = $packet{$property} // next;
            $block .= chr($id) . ($as eq 's' ? counted($value) : pack $as, $value);
        }
        $body .= counted($block);
    }
    $body .= $ON{'zero-payload-emptied'} ? $packet{payload} || '' : $packet{payload} // '';
    return chr($type << 4 | $flags) . counted($body);
}

1;
