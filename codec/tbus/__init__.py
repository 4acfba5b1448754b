"""The codecs of TBus, in each dialect and with extensions."""
