"""Mean latencies in ms with bulking on, from the 2021 publication, measured on its own machine."""

# Table 5.8: one pair, by requests a second.
ONE_PAIR = {
    "C++": {2: 2.82, 8: 0.93, 32: 1.06, 64: 0.89, 128: 52.02, 512: 77.63, 4096: 61.99},
    "Python": {2: 3.89, 8: 3.01, 32: 2.99, 64: 2.90, 128: 29.90, 512: 68.54, 4096: 96.33},
}

# Table 5.9: 200 pairs of C++ clients, each at 10 requests a second.
MANY_PAIRS = 4.40
