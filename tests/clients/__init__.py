"""Clients that put `tbus-conform --client` to the test. They share no code with it.

Start one's driver with `python tests/clients/run.py NAME HOST PORT`.
"""
