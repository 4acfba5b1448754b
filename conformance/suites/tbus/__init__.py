"""The TBus suites: one for brokers and one for clients."""
