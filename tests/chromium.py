"""The flags that keep Chromium from calling other hosts."""

OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
