"""A Spark master and two workers on loopback, whose Python has NumPy and PyArrow but no tbus."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

from tbus.conformance.transport.spawn import free_port


def home_of(package):
    return Path(importlib.util.find_spec(package).origin).parent


def bare_python(folder, *more):
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    for package in ("numpy", "pyarrow", *more):
        for path in home_of(package).parent.glob(f"{package}*"):
            (packages / path.name).symlink_to(path)
    return folder / "bin" / "python"


@contextlib.contextmanager
def standalone(folder):
    """Gives the master's URL."""
    port, home = free_port(), home_of("pyspark")
    url = f"spark://127.0.0.1:{port}"
    env = os.environ | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder / "spill"),
        "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -Dspark.master.rest.enabled=false",
        "PYSPARK_PYTHON": sys.executable,
    }
    roles = [["master.Master", "--port", str(port)]]
    roles += [
        [
            "worker.Worker",
            "--cores",
            "1",
            "--memory",
            "1g",
            "--work-dir",
            folder / f"worker-{n}",
            url,
        ]
        for n in (1, 2)
    ]
    log = folder / "cluster.log"
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(log.open("ab"))
        for role, *flags in roles:
            words = [home / "bin/spark-class", f"org.apache.spark.deploy.{role}"]
            words += ["--host", "127.0.0.1", "--webui-port", "0", *flags]
            process = subprocess.Popen(
                words, env=env, stdout=output, stderr=output, process_group=0
            )
            stack.callback(process.wait)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)
        deadline = time.monotonic() + 180
        while log.read_text().count("Successfully registered with master") < 2:
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield url


@contextlib.contextmanager
def connect_server(folder, env):
    """Gives the address of a Spark Connect server. Its clients need the `cluster-tests` extra."""
    port, log, home = free_port(), folder / "server.log", home_of("pyspark")
    words = [home / "bin/spark-submit", "--master", "local[2]"]
    words += ["--conf", "spark.connect.grpc.binding.address=127.0.0.1"]
    words += ["--conf", f"spark.connect.grpc.binding.port={port}"]
    words += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    env = env | {"SPARK_HOME": str(home)}
    with (
        log.open("ab") as output,
        subprocess.Popen(
            words, cwd=folder, env=env, stdout=output, stderr=output, process_group=0
        ) as server,
    ):
        try:
            deadline = time.monotonic() + 300
            while "Spark Connect server started" not in log.read_text():
                assert time.monotonic() < deadline and server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"sc://127.0.0.1:{port}"
        finally:
            os.killpg(server.pid, signal.SIGKILL)
