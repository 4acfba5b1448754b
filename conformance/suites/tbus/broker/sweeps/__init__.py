"""Cases that combine each thing that a broker does with conditions that often expose bugs.

The other cases check each rule once. These check the same rules with special values, over and over,
in volume, in a race, and after each way in which a connection can end. Each scales itself to the
broker's pace, and reports how far it went.
"""
