"""Direct: the peer-to-peer Testos Bus of 2019, in which a directory only says where to send."""
