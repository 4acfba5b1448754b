"""What fuzzing any server needs. It knows no protocol."""
