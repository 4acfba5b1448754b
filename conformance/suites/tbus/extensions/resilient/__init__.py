"""The cases of ReTCP. They write and read its frames themselves, with nothing but the codec."""
