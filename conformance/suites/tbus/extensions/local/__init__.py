"""The cases of shared memory, which need a broker on this machine."""
