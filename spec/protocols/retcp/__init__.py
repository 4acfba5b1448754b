"""ReTCP: sessions under TBus that outlive connections and processes."""
