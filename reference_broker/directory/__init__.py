"""The directory of the protocol Direct. Its interface is the command `tbus directory`."""
