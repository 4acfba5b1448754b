"""A run's results, for people and for programs. Each format reads only the Report."""
