"""Runs any suite's cases and turns their outcomes into verdicts. It knows no protocol."""
