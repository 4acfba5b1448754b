"""From TCP segments to connections, packets, requests and broken rules."""
