"""What the fuzzer knows of Direct beyond its schema."""
