"""A reader's shell, in which the manual's commands are quick and reach only our own brokers."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from collections import defaultdict

from tbus.conformance.transport.spawn import free_port
from tests.conformance.running import BIN
from tests.shared_files import CHECKOUT

PATIENCE = 120
DEFAULT_PORT = "5035"

# Scripts that come first on the PATH. $REAL holds the installed commands.
SHIMS = {
    "tbus": """
        case "$1" in
            conform|fuzz|sample|analyze) it=$1; shift; AS="tbus " exec "$SHIMS/tbus-$it" "$@" ;;
            bench) set -- "$@" --seconds 0.06 --shape requests ;;
        esac
        exec "$REAL/tbus" "$@"
    """,
    "tbus-conform": """
        case " $* " in
            *" --only "* | *" --explain "* | *" --detect-dialect "*) ;;
            *" --client "*) set -- "$@" --only CLI-1/publish ;;
            *) set -- "$@" --only SUB-4/requests ;;
        esac
        exec "$REAL"/${AS:-tbus-}conform "$@"
    """,
    "tbus-fuzz": """
        case " $* " in
            *" python server.py "*) set -- "$@" --seconds 4 --seed 1 ;;
            *" --seconds "*) set -- "$@" --seconds 0.3 --seed 1 ;;
        esac
        exec "$REAL"/${AS:-tbus-}fuzz "$@"
    """,
    "tbus-broker": 'exec "$REAL/tbus-broker" "$@"',
    "tbus-sample": 'PYTHONPATH="$CHECKOUT" exec python -m tests.site.quick_spark sample "$@"',
    "tbus-analyze": 'PYTHONPATH="$CHECKOUT" exec python -m tests.site.quick_spark analyze "$@"',
    "make": """
        PATH="${PATH#*:}" exec make -f "$CHECKOUT/Makefile" -o .venv/base BIN="$SHIMS" "$@"
    """,
    # The C++ tests build and run the same sample through CMake.
    "g++": 'PATH="${PATH#*:}" exec g++ -fsyntax-only "$@"',
    # The real one would fetch a build backend.
    "pip": 'test "$1" = install -a -f "$2/pyproject.toml" && cp -r "$2/." "$PYTHONPATH"',
}

_BROKER = r"tbus[- ]broker\b|tbus directory --port\b|python -m tbus_broker\b"

# Commands that run until they are stopped, and what a broker logs once each is ready.
SERVERS = {
    _BROKER: "listening",
    r"(python -m tbus[._]client|tbus) (sub|serve|watch) (?!.*--(count|timeout))": " subscribed ",
}

_PORT = re.compile(r"(?:(?<=[\w\]]:)|(?<=port[ =]))\d{4,5}\b")


class Shell(contextlib.ExitStack):
    def __init__(self, folder, installed=None):
        """With `installed`, a folder of scripts, the commands are those, and are not shortened."""
        super().__init__()
        self.home, self._logs, shims = folder / "home", folder / "logs", folder / "shims"
        for each in (self.home, self._logs, shims):
            each.mkdir()
        for name, script in SHIMS.items():
            _write_script(shims / name, script)
        _write_script(self.home / "my-broker", SHIMS["tbus-broker"])
        self._environment = os.environ | {
            "PATH": os.pathsep.join([str(shims), str(BIN), os.environ["PATH"], "/usr/sbin"]),
            "PYTHONPATH": str(folder / "installed"),
            "REAL": str(BIN),
            "SHIMS": str(shims),
            "CHECKOUT": str(CHECKOUT),
            "COLUMNS": "100",
            "HYPOTHESIS_STORAGE_DIRECTORY": str(CHECKOUT / ".hypothesis"),  # slow to fill
            "MAKEFLAGS": "",
            "TBUS_SITE_URL": "",
            "PYTHONDONTWRITEBYTECODE": "",  # compiling anew would be much of each command's time
        }
        if installed:
            self._environment["PATH"] = str(installed)
        for name in ("ARGS", "TARGET"):  # `make test ARGS=...` exports them
            self._environment.pop(name, None)
        self._ports = defaultdict(lambda: str(free_port()))  # the page's, and ours in their place
        self._listening = set()
        self._servers = {}

    def run(self, command, exit_code=0):
        """Give a command's output. A server is left running."""
        command = self._with_our_ports(command.removesuffix("&"))
        for pattern, event in SERVERS.items():
            if re.match(pattern, command):
                return self._start(command, event)
        return self._finish(command, exit_code)

    def python(self, source):
        if DEFAULT_PORT in source:
            source = source.replace(DEFAULT_PORT, self._open_port(DEFAULT_PORT))
        source = re.sub(
            r'(?<=Node\(")localhost:(\d+)', lambda it: f"127.0.0.1:{self._open_port(it[1])}", source
        )
        return self._finish(f"python -c {shlex.quote(self.with_our_sessions(source))}")

    def with_our_sessions(self, text):
        return re.sub(r"(retcp://[\d.]+:)(\d+)", lambda it: it[1] + self._open_port(it[2]), text)

    def stop_servers(self):
        """They must have lasted until now, and must end well."""
        while self._servers:
            process, log = self._servers.popitem()
            assert process.poll() is None, log.read_text()
            process.terminate()
            assert process.wait(PATIENCE) == 0, log.read_text()
        self._listening.clear()

    def _with_our_ports(self, command):
        command = re.sub(r"\blocalhost\b(?!:)", f"localhost:{DEFAULT_PORT}", command)
        command = command.replace("localhost", "127.0.0.1")
        if not re.match(_BROKER, command):
            return _PORT.sub(lambda port: self._open_port(port[0]), command)
        if "--port" not in command:
            command += f" --port {DEFAULT_PORT}"
        dialled = re.findall(r"--neighbor-port[ =](\d+)", command)
        for port in dialled:
            self._open_port(port)
        own = set(_PORT.findall(command)) - set(dialled)
        if own & self._listening:
            self.stop_servers()
        self._listening |= own
        return _PORT.sub(lambda port: self._ports[port[0]], command)

    def _open_port(self, port):
        if port == DEFAULT_PORT and port not in self._listening:
            self.run("tbus-broker")
        assert port in self._listening, f"no command of the page has opened port {port}"
        return self._ports[port]

    def _open(self, command, **streams):
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=self.home,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            **streams,
        )
        self.enter_context(process)
        self.callback(_kill_group, process)
        return process

    def _finish(self, command, exit_code=0):
        process = self._open(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=PATIENCE)
        assert process.returncode == exit_code, f"{command}\n{out}{err}"
        return out

    def _start(self, command, event):
        before = self._logged().count(event)
        log = self._logs / str(time.monotonic_ns())
        with log.open("w") as file:
            process = self._open(f"exec {command}", stdout=file, stderr=file)
        self._servers[process] = log
        self.await_log(event, before + 1)
        return log.read_text()

    def _logged(self):
        return "".join(log.read_text() for log in self._servers.values())

    def await_log(self, text, count=1):
        deadline = time.monotonic() + PATIENCE
        while self._logged().count(text) < count:
            are_running = all(process.poll() is None for process in self._servers)
            assert are_running and time.monotonic() < deadline, (text, self._logged())
            time.sleep(0.02)


def _write_script(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def _kill_group(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
