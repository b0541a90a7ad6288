"""Cluster files in general, and each definition in cluster/."""

import getpass
import inspect
import logging
import os
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml
from distributed import LocalCluster, Nanny

import reco
from reco import InputError, RunError
from reco.cluster.definition import Definition
from reco.cluster.supervisor import WORKER_ENVIRONMENT
from tests.cluster.hosts import wait_until
from tests.cluster.tasks import connected, rows
from tests.s3_server import free_ports

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
MALLOC = {name: value for name, value in WORKER_ENVIRONMENT.items() if "MALLOC" in name}
EXTRA = "pip install '.[test-clusters]'"


@pytest.fixture(scope="module")
def expected(data):
    return rows(reco.similar(data, data.with_name("expected")))


@pytest.fixture
def definition(monkeypatch):
    """Have any cluster file load as the definition that is passed."""
    return lambda given: monkeypatch.setattr(Definition, "load", lambda path: given)


def edited(name, target, *replacements):
    text = (CLUSTER / name).read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    target.write_text(text)
    return target


def no_process_mentions(text):
    return not any(
        text in " ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class = 'a.B'\nworker = 2", "Unknown key.*'worker'. Did you mean 'workers'"),
        ("workers = 2", "class must be an import path"),
        ("class = 'a.B'\nworkers = 0", "workers must be a whole number from 1"),
        ("class = 'a.B'\nworkers = true", "workers must be a whole number from 1"),
        ("class = a.B", "not valid TOML.*line 1"),
        ("\ufeffclass = 'no_such.Cluster'\r\n", "Cannot import .* no_such.Cluster.*install"),
        ("class = 'distributed.SSHCluster'", "SSHCluster did not start"),
    ],
)
def test_a_faulty_cluster_file_is_explained(tmp_path, text, message):
    (tmp_path / "cluster.toml").write_text(text)
    with pytest.raises(InputError, match=message), connected(cluster=tmp_path / "cluster.toml"):
        pass


def talkative_cluster(**arguments):
    raise OSError(f"Login failed with {arguments}")


def test_a_cluster_managers_error_loses_its_secrets(definition):
    arguments = {"hosts": [{"user": "me", "password": "hush-hush"}], "api_token": "mum's-the-word"}
    definition(Definition(f"{__name__}.talkative_cluster", arguments=arguments))
    with pytest.raises(RunError, match=r"Login failed.*'me'") as failure, connected(cluster="file"):
        pass
    assert not re.search("hush|mum", str(failure.value))


class NeverScales(LocalCluster):
    instances = []  # noqa: RUF012

    def __init__(self):
        super().__init__(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        self.instances.append(self)

    def scale(self, n):
        return super().scale(0)


def test_a_cluster_whose_workers_never_come_is_shut_down(definition):
    definition(Definition(f"{__name__}.NeverScales", workers=2, wait_seconds=1))
    with pytest.raises(RunError, match="no workers after 1 s"), connected(cluster="file"):
        pass
    assert NeverScales.instances.pop().status.name == "closed"


def test_local_runs_from_an_unguarded_script_and_leaves_its_environment(data, expected, tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, sys, reco\n"
        "before = dict(os.environ)\n"
        "reco.similar(*sys.argv[1:3], cluster=sys.argv[3])\n"
        "print(os.environ.items() ^ before.items())"
    )
    command = [
        sys.executable,
        tmp_path / "script.py",
        data,
        tmp_path / "out",
        CLUSTER / "local.toml",
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.stdout == "set()\n", done.stderr
    assert "Traceback" not in done.stderr
    assert rows(reco.open(tmp_path / "out")).equals(expected)


@pytest.fixture
def sshd(need, tmp_path):
    """Yield the lines of `connect_options` that lead to a server on loopback."""
    program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    need(program and find_spec("asyncssh"), f"needs openssh-server, and {EXTRA}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    key, [port] = tmp_path / "key", free_ports(1)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"AuthorizedKeysFile={key}.pub",
        f"HostKey={key}",
    ]
    settings += ["StrictModes=no", "PidFile=none", "PasswordAuthentication=no"]
    command = [program, "-D", "-f", os.devnull, *(f"-o{setting}" for setting in settings)]

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(command) as server:
        try:
            wait_until(listens, seconds=30)
            yield (
                f"username = '{getpass.getuser()}'\nport = {port}\nclient_keys = ['{key}']\n"
                f"known_hosts = '{tmp_path / 'known'}'\nconfig = []\nagent_path = ''"
            )
        finally:
            server.kill()


def test_ssh_runs_against_an_sshd(sshd, cli, data, expected, tmp_path):
    [port] = free_ports(1)
    loopback = 'host = "127.0.0.1"\ndashboard_address = "127.0.0.1:0"'
    path = edited(
        "ssh.toml",
        tmp_path / "ssh.toml",
        ('"node-0", "node-1", "node-2"', '"127.0.0.1", "127.0.0.1"'),
        ("/opt/reco/bin/python", sys.executable),
        ('username = "reco"', sshd),
        ("port = 8786", f"port = {port}"),
        ('dashboard_address = ":8787"', f"{loopback}\ndashboard = false"),
        ("n_workers = 4", f"n_workers = 2\n{loopback}"),
    )
    cli("similar", data, "-o", tmp_path / "out", "--cluster", path)
    assert rows(reco.open(tmp_path / "out")).equals(expected)
    wait_until(lambda: no_process_mentions(f"127.0.0.1:{port}"), seconds=30)


def test_jobqueue_runs_through_its_local_class(need, cli, data, expected, tmp_path):
    need(find_spec("dask_jobqueue"), EXTRA)
    [port] = free_ports(1)
    path = edited(
        "slurm.toml",
        tmp_path / "jobqueue.toml",
        ("SLURMCluster", "local.LocalCluster"),
        ("workers = 16", "workers = 2"),
        ("cores = 8\nprocesses = 8", "cores = 1\nprocesses = 1"),
        ('"/tmp"', f'"{tmp_path}"'),
        # The local class runs a job's script as one command, without a shell.
        ("job_script_prologue", 'worker_extra_args = ["--host=127.0.0.1"]\n#'),
        ('"127.0.0.1:8787"', f'"127.0.0.1:0"\nhost = "127.0.0.1"\nport = {port}'),
    )
    cli("similar", data, "-o", tmp_path / "out", "--cluster", path)
    assert rows(reco.open(tmp_path / "out")).equals(expected)
    wait_until(lambda: no_process_mentions(f"127.0.0.1:{port}"), seconds=30)


def test_slurm_makes_its_job_script_and_reports_a_refused_job(
    need, definition, tmp_path, monkeypatch
):
    need(find_spec("dask_jobqueue"), EXTRA)
    sbatch = tmp_path / "sbatch"
    sbatch.write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/job\necho invalid partition >&2\nexit 1\n')
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    slurm = Definition.load(str(CLUSTER / "slurm.toml"))
    loopback = {"scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
    definition(replace(slurm, workers=8, wait_seconds=20, arguments=slurm.arguments | loopback))
    with pytest.raises(RunError, match="invalid partition"), connected(cluster="file"):
        pass
    script = (tmp_path / "job").read_text()
    for words in ["-p normal", "--nthreads 1", "--nworkers 8", *map("=".join, MALLOC.items())]:
        assert words in script


@pytest.mark.parametrize("name", ["ec2.toml", "coiled.toml"])
def test_a_cloud_definition_fits_its_classes_signatures(need, name):
    cloud = Definition.load(str(CLUSTER / name))
    need(find_spec(cloud.import_path.partition(".")[0]), EXTRA)
    cluster_class, named = cloud.cluster_class(), set()
    for ancestor in cluster_class.__mro__:
        parameters = inspect.signature(ancestor.__init__).parameters
        named |= set(parameters)
        if "kwargs" not in parameters:
            break
    assert set(cloud.arguments) <= named
    assert set(cloud.arguments["worker_options"]) <= set(inspect.signature(Nanny).parameters)
    assert all(hasattr(cluster_class, method) for method in ["__exit__", "scale", "get_client"])


def closed(schema):
    """The schema with unknown keys refused, as `kubectl --validate=strict` has it."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    if schema.get("format") == "int-or-string" or schema.get("x-kubernetes-int-or-string"):
        return {"type": ["integer", "string"]}
    return {"additionalProperties": False} | schema if "properties" in schema else schema


def test_the_daskjob_fits_the_operators_schema(need):
    need(find_spec("dask_kubernetes"), EXTRA)
    crd = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskjob.yaml"
    text = metadata.distribution("dask-kubernetes").locate_file(crd).read_text()
    kind = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]
    [version] = kind["versions"]
    validator = jsonschema.Draft4Validator(
        closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    )

    manifest = (CLUSTER / "daskjob.yaml").read_text()
    job = yaml.safe_load(manifest)
    assert job["apiVersion"] == f"{kind['group']}/{version['name']}"
    assert job["kind"] == kind["names"]["kind"]
    validator.validate(job["spec"])
    # The operator frees the cluster only once the job's pod has succeeded or failed.
    pod = job["spec"]["job"]["spec"]
    assert (pod["restartPolicy"], "activeDeadlineSeconds" in pod) == ("Never", True)
    for key in ["replicas", "restartPolicy", "containerPort", "readinessProbe", "targetPort"]:
        assert not validator.is_valid(yaml.safe_load(manifest.replace(key, f"{key}x"))["spec"])


def test_the_dockerfile_copies_what_the_wheel_needs_and_sets_malloc():
    lines = [line.split() for line in (CLUSTER / "Dockerfile").read_text().splitlines()]
    copied = {name for line in lines if line[:1] == ["COPY"] for name in line[1:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert copied == {"pyproject.toml", project["project"]["readme"], *packages}
    assert ["ENV", *map("=".join, MALLOC.items())] in lines
    assert any('"distributed==${DASK}"' in line for line in lines)


def test_the_image_has_every_extra_that_a_command_needs():
    installed = re.search(r"/source\[(.*?)\]", (CLUSTER / "Dockerfile").read_text())[1].split(",")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(extras) - set(installed) == {"lint", "notebook", "peers", "test", "test-clusters"}
