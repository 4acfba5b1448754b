"""From the rows of the tables to `summary.json`, the report and the terminal."""
