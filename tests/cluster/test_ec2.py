"""cluster/ec2.toml with dask-cloudprovider's own class, on a stand-in for the EC2 API.

An instance is a process on loopback that runs the command of the instance's start-up script.
"""

import copy
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import dask.config
import pytest
import yaml

import reco
from reco.cluster.definition import Definition
from tests.cluster.tasks import rows
from tests.s3_server import free_ports

pytestmark = pytest.mark.slow
RECIPE = Definition.load(str(Path(__file__).parents[2] / "cluster/ec2.toml"))
USER_DATA_LIMIT = 16_384


class StandInEC2:
    def __init__(self):
        self.instances, self.commands, self.quota = {}, [], 2

    @asynccontextmanager
    async def create_client(self, service, **options):
        yield self

    async def describe_images(self, **filters):
        return {"Images": [{"ImageId": "ami-1", "CreationDate": "2025-01-01T00:00:00.000Z"}]}

    async def create_tags(self, **tags):
        pass

    async def run_instances(self, **request):
        if len(self.instances) == self.quota:
            raise OSError("VcpuLimitExceeded")
        assert len(request["UserData"].encode()) <= USER_DATA_LIMIT
        assert not request["NetworkInterfaces"][0]["AssociatePublicIpAddress"]
        assert request["InstanceInitiatedShutdownBehavior"] == "terminate"
        *_, docker_run, last = yaml.safe_load(request["UserData"])["runcmd"]
        assert last == "shutdown -h now"
        self.commands.append(docker_run.partition(RECIPE.arguments["docker_image"])[2])
        name = f"i-{len(self.commands)}"
        self.instances[name] = subprocess.Popen(
            self.commands[-1].replace(" python ", f" {sys.executable} "),
            shell=True,
            process_group=0,
        )
        return {"Instances": [{"InstanceId": name, "PrivateIpAddress": "127.0.0.1"}]}

    async def terminate_instances(self, InstanceIds, DryRun):
        for name in InstanceIds:
            self.terminate(name)

    def terminate(self, name):
        if process := self.instances.pop(name, None):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def ec2(need, monkeypatch):
    need(find_spec("dask_cloudprovider"), "pip install '.[test-clusters]'")
    api, arguments = StandInEC2(), copy.deepcopy(RECIPE.arguments)
    monkeypatch.setattr(import_module("dask_cloudprovider.aws.ec2"), "get_session", lambda: api)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    arguments["scheduler_options"] |= loopback | {"port": free_ports(1)[0]}
    arguments["worker_options"] |= loopback
    definition = replace(RECIPE, workers=1, wait_seconds=120, arguments=arguments)
    monkeypatch.setattr(Definition, "load", lambda path: definition)
    yield api
    for name in list(api.instances):
        api.terminate(name)


def test_the_recipe_runs_a_job_over_tls_and_leaves_nothing(ec2, data, tmp_path, capsys):
    before = copy.deepcopy(dask.config.config)
    result = reco.similar(data, tmp_path / "out", cluster="ec2.toml")
    assert (ec2.instances, dask.config.config, capsys.readouterr().out) == ({}, before, "")
    scheduler, worker = ec2.commands
    assert "--idle-timeout" in scheduler
    assert "tls://127.0.0.1:" in worker
    assert rows(result).equals(rows(reco.similar(data, tmp_path / "expected")))


def test_a_refused_worker_ends_the_scheduler(ec2, data, tmp_path, capsys):
    ec2.quota = 1
    with pytest.raises(reco.RunError, match="VcpuLimitExceeded"):
        reco.similar(data, tmp_path / "out", cluster="ec2.toml")
    assert (len(ec2.commands), ec2.instances) == (1, {})
    assert "Warning" not in capsys.readouterr().err
