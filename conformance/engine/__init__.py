"""Runs any suite's cases and turns their outcomes into verdicts. It knows no protocol.

A protocol's suite describes itself with a `Suite` value (suite.py), and `run.check` runs it. There
are two kinds of run. A `ServerRun` plays many cases at once against one long-lived server, and a
`ClientRun` starts the program under test anew for each case.
"""
