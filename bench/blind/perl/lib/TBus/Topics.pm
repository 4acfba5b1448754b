package TBus::Topics;
# Subscriptions, as a tree of topic levels. A node has the clients whose filter ends there
# (exact), those whose filter goes on with '#' (below), and its children (kids).
use v5.36;
use TBus::Switch;

my $root = {};

sub valid_topic ($topic) { length $topic && index($topic, '#') < 0 }

sub valid_filter ($filter) {
    my $hash = index $filter, '#';
    return length $filter if $hash < 0;
    return $hash == length($filter) - 1 && ($hash == 0 || substr($filter, -2, 1) eq '/');
}

sub levels ($name) { split m{/}, $name, $ON{'trailing-slash-ignored'} ? 0 : -1 }

sub locate ($filter) {
    my @levels = levels($filter);
    return ('exact', @levels) unless @levels && $levels[-1] eq '#';
    pop @levels;
    return ('below', @levels);
}

sub add ($filter, $conn) {
    my ($slot, @levels) = locate($filter);
    my $node = $root;
    $node = $node->{kids}{$_} //= {} for @levels;
    $node->{$slot}{ $conn->{serial} } = $conn;
}

sub remove ($filter, $conn) {
    my ($slot, @levels) = locate($filter);
    my @path = ($root);
    push @path, $path[-1]{kids}{$_} // return for @levels;
    my $node = pop @path;
    delete $node->{$slot}{ $conn->{serial} };
    delete $node->{$slot} unless $node->{$slot}->%*;
    delete $node->{kids} if $ON{'prune-takes-children'} && @path && !$node->{exact}
        && !$node->{below};
    while (@path && !%$node) {
        $node = pop @path;
        delete $node->{kids}{ pop @levels };
        delete $node->{kids} unless $node->{kids}->%*;
    }
}

# One entry for each matching subscription, so a client may be there more than once.
sub hits ($topic) {
    my ($node, @found) = ($root);
    my $hidden = substr($topic, 0, 1) eq '$';
    for my $level (levels($topic)) {
        push @found, values $node->{below}->%* if $node->{below} && !$hidden;
        $hidden = 0;
        $node   = $node->{kids} && $node->{kids}{$level} or return @found;
    }
    push @found, values $node->{below}->%* if $node->{below} && !$ON{'other-choices'};
    push @found, values $node->{exact}->%* if $node->{exact};
    return @found;
}

# Those keys of %$topics that a valid filter matches.
sub select_topics ($filter, $topics) {
    return grep { exists $topics->{$_} } $filter if substr($filter, -1) ne '#';
    return grep { !/\A\$/ } keys %$topics if $filter eq '#';
    my $parent = substr $filter, 0, -2;
    if ($ON{'stored-filter-is-regex'}) {
        my $pattern = $parent =~ s/([\$+])/\\$1/gr;
        no warnings 'regexp';
        return eval { grep { m{\A$pattern(?:/|\z)} } keys %$topics };
    }
    my $prefix = "$parent/";
    return grep { rindex($_, $prefix, 0) == 0 || $_ eq $parent && !$ON{'other-choices'} }
        keys %$topics;
}

1;
