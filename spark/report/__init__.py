"""The parts of a summary and a report that know no protocol: counters, charts and wording."""
