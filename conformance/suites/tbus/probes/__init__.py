"""Questions about the broker that decide how a run goes, and that judge nothing."""
