"""The analysis of TBus: brokers, ReTCP, requests and broken rules."""
