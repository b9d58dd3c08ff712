"""The suite that every kind of shard must pass, on real actors."""

import sys
from pathlib import Path

import pytest
import ray

from evermeans.distributed.actors import ActorPool
from evermeans.distributed.shard import RayShard

from support.shard_suite import WIDTH, ShardSuite

pytestmark = [pytest.mark.usefixtures("cluster"), pytest.mark.filterwarnings("ignore:::ray")]


@pytest.fixture(scope="module")
def pool(cluster):
    """One for all the tests, since starting actors takes seconds. A new shard takes the last one's place."""
    pool = ActorPool(2, 1)
    path = str(Path(__file__).parents[1])  # the suite sends the actors functions of its own
    ray.get([actor.__ray_call__.remote(lambda _: sys.path.append(path)) for actor in pool.actors])
    return pool


class TestRayShard(ShardSuite):
    @pytest.fixture
    def new_shard(self, pool):
        return lambda layout: RayShard(pool, 1, layout, WIDTH)
