"""One package for each protocol that can be judged."""
