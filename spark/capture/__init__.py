"""From capture files to TCP segments in time order."""
