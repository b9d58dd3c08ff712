"""The command line on Ray, and what a Ray of our own listens on and contacts."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from support.samples import mixture

PRIVATE_RUN = """
import psutil, ray, sys, numpy as np
from evermeans import StreamingKMeans
model = StreamingKMeans(2, shards=2).fit(np.arange(2000.0).reshape(-1, 2))
model.predict(ray.data.from_numpy(np.zeros((5, 2)))).materialize()
model.save(sys.argv[1])
ray.shutdown()
assert model.partial_fit([[0, 1]]).n_rows_ == 1001
family = [psutil.Process(), *psutil.Process().children(recursive=True)]
print(*(process.pid for process in family))
"""


def evermeans(*arguments):
    command = [sys.executable, "-m", "evermeans", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=200)


@pytest.fixture
def files(tmp_path):
    for name, points in zip("ab", np.split(mixture(40_000, 3, 5, 3), 2), strict=True):
        np.savetxt(tmp_path / f"{name}.csv", points, delimiter=",", header="x,y,z", comments="")
    return tmp_path / "a.csv", tmp_path / "b.csv"


def test_shards_on_a_running_cluster_or_a_private_one_print_what_one_process_does(
    cluster, files, tmp_path, monkeypatch
):
    state = tmp_path / "state"
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # or joining looks for a route out of this machine
    first = evermeans("fit", "-k", 5, files[0], "--state", state, "--shards", 2, "--ray", cluster.address, "-q")
    assert (first.returncode, first.stderr) == (0, "")
    assert len(json.loads((state / "manifest.json").read_text())["state"]["lanes"]) == 2

    second = evermeans("fit", *files, "--state", state, "--shards", 3)

    assert second.stdout == evermeans("fit", "-k", 5, *files).stdout != ""


def test_an_address_where_no_cluster_listens_is_refused_at_once(files):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = evermeans("fit", "-k", 2, files[0], "--shards", 2, "--ray", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (done.returncode, "cannot join the Ray cluster" in done.stderr) == (2, True)


def test_a_private_ray_stays_on_loopback_and_ends_with_its_process(tmp_path):
    trace = ["strace", "--seccomp-bpf", "-fqq", "-e", "trace=bind,connect,sendto", "-o", tmp_path / "calls"]
    done = subprocess.run(
        [*trace, sys.executable, "-c", PRIVATE_RUN, tmp_path / "state"], capture_output=True, text=True, timeout=200
    )

    assert done.returncode == 0, done.stderr
    addresses = set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]*)"', Path(tmp_path / "calls").read_text()))
    assert {"127.0.0.1"} <= addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    family = list(map(int, done.stdout.splitlines()[-1].split()))
    assert len(family) > 4
    assert not any(map(psutil.pid_exists, family))
