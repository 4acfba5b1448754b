"""A server of the toy protocol Shout. It answers `SAY text` with `HEAR TEXT`, but drops digits."""

import socketserver
import sys


class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            verb, _, text = line.partition(b" ")
            answer = b"HEAR " + text.upper().translate(None, b"0123456789")
            self.wfile.write(answer if verb == b"SAY" else b"WHAT\n")


socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
