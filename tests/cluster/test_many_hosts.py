"""A scheduler, workers and a driver on separate hosts, with nothing in common but an S3 server."""

import re
import signal
from pathlib import Path

import psutil
import pytest
import yaml

import reco
from tests.cluster.hosts import NEEDS, can_make_hosts, private_network, tls_settings, wait_until
from tests.cluster.tasks import rows
from tests.results.folders import manifest_of

pytestmark = pytest.mark.slow
DASK_JOB = Path(__file__).parents[2] / "cluster/daskjob.yaml"
SCRIPTED = Path(__file__).with_name("scripted_worker.py")
INPUT = "s3://bucket/memberships"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts")


@pytest.fixture(scope="module")
def network(need, folder):
    need(can_make_hosts(), NEEDS)
    with private_network(folder) as network:
        network.add_s3()
        yield network


@pytest.fixture(scope="module")
def expected(network, folder):
    reco.generate(folder / "data", scale=0.001)
    return rows(reco.similar(folder / "data", folder / "local"))


@pytest.fixture(scope="module")
def driver(network, expected, folder):
    host = network.add_host("driver")
    host.copy(folder / "data", INPUT)
    return host


@pytest.fixture(scope="module")
def tls(folder):
    return tls_settings(folder)


@pytest.fixture(scope="module")
def address(network, tls):
    host = network.add_host("scheduler")
    host.start("dask", "scheduler", "--protocol=tls", "--no-dashboard", environment=tls)
    wait_until(lambda: "Scheduler at" in host.log())
    return f"tls://{host.address}:8786"


def start_worker(host, address, environment):
    options = ["--no-nanny", "--nthreads=1", "--memory-limit=2GB", f"--preload={SCRIPTED}"]
    return host.start("dask", "worker", address, *options, environment=environment)


def wait_for_registration(*hosts):
    wait_until(lambda: all("Registered to" in host.log() for host in hosts))


def fetched_rows(driver, uri, folder):
    driver.copy(uri, folder)
    return rows(reco.open(folder))


def test_one_worker_is_killed_and_another_joins(network, address, tls, driver, expected, tmp_path):
    hosts = killed, steady, late = [network.add_host(n) for n in ["killed", "steady", "late"]]
    dying = start_worker(killed, address, tls | {"AT_INDEX": "SIGKILL"})
    # It holds the run still, so that the third worker is sure to come before the last stage.
    holding = start_worker(steady, address, tls | {"AT_INDEX": "SIGSTOP"})
    wait_for_registration(killed, steady)

    on_own_disk = network.disks / "out"
    refused = driver.run(
        "reco", "similar", INPUT, "-o", on_own_disk, "--cluster", address, environment=tls
    )
    assert refused.returncode == 1
    assert re.search(rf"Worker tls://\S+ cannot run .* cannot see {on_own_disk}/", refused.stderr)

    before = driver.bytes_received()
    out = "s3://bucket/tls"
    job = driver.start("reco", "similar", INPUT, "-o", out, "--cluster", address, environment=tls)
    assert dying.wait(120) == -signal.SIGKILL
    wait_until(lambda: psutil.Process(holding.pid).status() == psutil.STATUS_STOPPED)
    start_worker(late, address, tls)
    wait_for_registration(late)
    holding.send_signal(signal.SIGCONT)
    assert job.wait(120) == 0, driver.log()
    through_driver = driver.bytes_received() - before

    assert fetched_rows(driver, out, tmp_path / "out").equals(expected)
    assert all("finished" in host.log() for host in hosts)
    assert "finished compare" in late.log()
    assert not [path for host in (steady, late) for path in host.disk.rglob("reco-cache-*")]
    input_bytes = sum(path.stat().st_size for path in (network.folder / "data").glob("*.parquet"))
    assert through_driver < input_bytes / 4
    # The index takes about 10 bytes a row. Fetching it for each range would pass this bound.
    manifest = manifest_of(reco.open(tmp_path / "out"))
    assert len(manifest.parts) >= 8
    assert steady.bytes_received() + late.bytes_received() < 50 * manifest.counts["rows_read"]


def test_a_client_without_a_certificate_is_refused(address, tls, driver):
    code = """
import os, socket, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[2])
context.check_hostname = False
if sys.argv[3:]:
    context.load_cert_chain(sys.argv[2], sys.argv[3])
try:
    print(bool(context.wrap_socket(socket.create_connection((sys.argv[1], 8786))).recv(1)))
except OSError:
    print(False)
"""
    host, prefix = address[len("tls://") : -len(":8786")], "DASK_DISTRIBUTED__COMM__TLS__"
    authority, key = tls[f"{prefix}CA_FILE"], tls[f"{prefix}CLIENT__KEY"]
    assert driver.python(code, host, authority, key) == "True\n"
    assert driver.python(code, host, authority) == "False\n"


def test_reco_explains_a_refused_certificate(address, tls, driver, tmp_path):
    others = {name: value for name, value in tls_settings(tmp_path).items() if "CLIENT" in name}
    environment = tls | others | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
    command = ["reco", "similar", INPUT, "-o", "s3://bucket/refused", "--cluster", address]
    refused = driver.run(*command, environment=environment)
    assert refused.returncode == 1
    assert re.fullmatch(r"Error: Cannot reach .* refused the certificate.*\n", refused.stderr)


def test_the_daskjobs_commands_run_as_plain_processes(network, driver, data, tmp_path):
    driver.copy(data, "s3://bucket/small/memberships")
    spec = yaml.safe_load(DASK_JOB.read_text().replace("my-bucket", "bucket/small"))["spec"]
    scheduler, worker = network.add_host("scheduler-pod"), network.add_host("worker-pod")
    from_operator = {"DASK_SCHEDULER_ADDRESS": f"tcp://{scheduler.address}:8786"}

    def start(host, pod, environment):
        [container] = pod["spec"]["containers"]
        own = {each["name"]: each["value"] for each in container.get("env", [])}
        command = [word.replace("$(DASK_WORKER_NAME)", host.name) for word in container["args"]]
        return host.start(*command, environment=environment | own)

    start(scheduler, spec["cluster"]["spec"]["scheduler"], {})
    start(worker, spec["cluster"]["spec"]["worker"], from_operator)
    assert start(driver, spec["job"], from_operator).wait(180) == 0, driver.log()

    assert "Receive client connection" in scheduler.log()
    found = fetched_rows(driver, "s3://bucket/small/similar", tmp_path / "out")
    assert found.equals(rows(reco.similar(data)))
