"""Renders a protocol's Python module: a class for each message, and a strict, fast codec.

Each message gets one function that reads it and one that writes it, with all its fields inlined.
The module needs only the standard library, and `runtime.py` beside it.
"""

from .module import codec_source, module_source, payloads_source, stub_source

__all__ = ["codec_source", "module_source", "payloads_source", "stub_source"]
