"""TBus 1.0. `protocol.tbus()` gives it as one value, which needs Construct."""
