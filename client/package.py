"""What this package is called. The standalone copy has its own version of this module."""

NAME: str = "tbus.client"
IS_STANDALONE: bool = False
