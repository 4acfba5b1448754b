import functools
import http.server
import subprocess
import threading

import pytest

from tests.conformance.running import BIN


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host") / "docs" / "tbus"
    subprocess.run([BIN / "tbus-gen", "site", "--out", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def served(built):
    """The site's address, which is two folders below the server's root."""
    handler = functools.partial(Quiet, directory=built.parents[1])
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/docs/tbus"
        server.shutdown()
