"""From the rows of the tables to summary.json, report.html and the terminal's summary."""
