"""What the analysis knows of particular protocols, beyond their schemas."""
