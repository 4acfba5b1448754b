"""The constants of this extension."""
