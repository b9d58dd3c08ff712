"""Every kind of shard that needs no cluster. tests/distributed runs the same suite on real Ray."""

import pytest

from evermeans.distributed.actors import ActorPool
from evermeans.distributed.shard import RayShard
from evermeans.shard.local import LocalShard
from evermeans.shard.table import PointTable

from support.pretend_ray import pretend_ray
from support.shard_suite import WIDTH, NaiveSweeper, ShardSuite


class TestLocalShard(ShardSuite):
    @pytest.fixture
    def new_shard(self):
        return lambda layout: LocalShard(PointTable.empty(WIDTH, layout), 2)


class TestLocalShardWithAnotherSweeper(ShardSuite):
    @pytest.fixture
    def new_shard(self):
        return lambda layout: LocalShard(PointTable.empty(WIDTH, layout), 1, NaiveSweeper)


class TestRayShardInThisProcess(ShardSuite):
    @pytest.fixture(params=[1, 3, 5], ids=["one actor", "three", "more than the rows fill"])
    def new_shard(self, request, monkeypatch):
        pretend_ray(monkeypatch)
        return lambda layout: RayShard(ActorPool(request.param, 1), 1, layout, WIDTH)
