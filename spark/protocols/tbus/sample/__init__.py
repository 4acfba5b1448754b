"""Made-up captures to try the analysis on."""
