"""The analysis of a protocol of which only the schema is known.

The driver renders a Python function for each packet, which gives its fields as tuples and lists.
Executors get that source, call it once for each packet, and let Arrow build the nested column.
"""
