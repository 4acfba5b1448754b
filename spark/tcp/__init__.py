"""TCP reassembly: from segments to the bytes of each stream, in order."""
