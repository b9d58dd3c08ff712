import logging

import pytest
import ray
from ray.cluster_utils import Cluster

from evermeans.distributed.session import privately


@pytest.fixture(scope="session")
def cluster():
    """Two nodes on this machine."""
    with privately():
        nodes = Cluster()
        for _ in range(2):
            nodes.add_node(num_cpus=1, include_dashboard=False, object_store_memory=400 * 2**20)
        ray.init(nodes.address, logging_level=logging.ERROR, log_to_driver=False)
    yield nodes
    ray.shutdown()
    nodes.shutdown()
