#!/usr/bin/perl
# A TBus broker.
use v5.36;
use FindBin;
use lib "$FindBin::RealBin/lib";
use Getopt::Long qw(GetOptions);
use TBus::Broker;
use TBus::Switch;

sub usage ($problem) {
    print STDERR "$problem\nusage: tbusd.pl [--ip IP] [--port PORT] [--client-limit N]\n",
        "                [--neighbor-ip IP --neighbor-port PORT] [--fault NAME]\n";
    exit 2;
}

my %opt = (ip => '127.0.0.1', port => 5035, fault => []);
GetOptions(\%opt, qw(ip=s port=i client-limit=i neighbor-ip=s neighbor-port=i fault=s@))
    && !@ARGV or usage('bad arguments');
usage('--neighbor-ip and --neighbor-port go together')
    if defined $opt{'neighbor-ip'} xor defined $opt{'neighbor-port'};
usage('one fault at a time') if $opt{fault}->@* > 1;
TBus::Switch::enable($_) or usage("unknown fault: $_") for $opt{fault}->@*;

$SIG{PIPE} = 'IGNORE';
TBus::Broker::run(%opt);
