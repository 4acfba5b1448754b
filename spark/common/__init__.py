"""What all stages share: arrays, keys, times and the format of the shuffle."""
