"""A small model of the MUST rules, which plays a script and judges each step's outcome.

It allows every FREE choice and every breach of a SHOULD. Where those leave several states
possible, it keeps them all, or does not take the step. It shares nothing with any broker.
"""
