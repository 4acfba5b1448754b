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
