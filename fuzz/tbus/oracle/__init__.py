"""A small model of the MUST rules, which plays a script and judges each step's outcome.

It allows every FREE choice and every breach of a SHOULD. Where those leave several states
possible, it tracks them all, or skips the step. It shares no code with any broker.
"""
