"""Several machines on one: each has its own network namespace and a disk that no other sees.

They meet on a bridge that is in a namespace too, so nothing touches the real network. Needs root.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from distributed import Security

from tests.s3_server import running_s3

NEEDS = "needs root, iproute2 and SeaweedFS"
BIN = Path(sys.executable).parent

_COPY = """
import sys
from reco.storage import files

source, target = sys.argv[1:]
for entry in files.list_files(source):
    files.write(target + entry.uri.removeprefix(source), [files.read(entry.uri)])
"""


def can_make_hosts():
    tools = all(map(shutil.which, ["ip", "unshare", "nsenter", "setpriv", "weed"]))
    probe = ["unshare", "--net", "--mount", "ip", "link", "add", "type", "bridge"]
    return tools and subprocess.run(probe, capture_output=True).returncode == 0


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


@dataclass
class Host:
    network: "Network"
    name: str
    address: str
    pid: int

    @property
    def enter(self):
        """The prefix that runs a command on this host, and ends it if the test itself dies."""
        on_host = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--wd=."]
        return [*on_host, "setpriv", "--pdeathsig=KILL"]

    @property
    def disk(self):
        """As seen from outside. Every host sees its own as `network.disks`."""
        return self.network.disks / self.name

    def run(self, *command, environment=None):
        return subprocess.run(
            **self._options(command, environment), capture_output=True, text=True, timeout=600
        )

    def start(self, *command, environment=None):
        with (self.network.folder / f"{self.name}.log").open("a") as log:
            process = subprocess.Popen(
                **self._options(command, environment), stdout=log, stderr=log, process_group=0
            )
        self.network.cleanup.callback(kill, process)
        return process

    def python(self, code, *arguments):
        done = self.run("python", "-c", code, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def copy(self, source, target):
        """A folder, to or from the S3 server."""
        self.python(_COPY, source, target)

    def log(self):
        return (self.network.folder / f"{self.name}.log").read_text()

    def bytes_received(self):
        return int(Path(f"/proc/{self.pid}/net/dev").read_text().split("eth0:")[1].split()[0])

    def _options(self, command, environment):
        own = {"PATH": f"{BIN}:{os.environ['PATH']}", "TMPDIR": str(self.network.disks)}
        inherited = {name: v for name, v in os.environ.items() if "proxy" not in name.lower()}
        return {
            "args": [*self.enter, *map(str, command)],
            "env": inherited | own | self.network.environment | (environment or {}),
        }


def kill(process):
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Network:
    def __init__(self, folder, cleanup):
        self.folder, self.disks, self.cleanup = folder, folder / "disks", cleanup
        self.environment = {}
        self._hosts = 0
        self._switch = self._namespace("ip link add br0 up type bridge")

    def add_host(self, name):
        self._hosts += 1
        address, port = f"10.99.0.{self._hosts}", f"port{self._hosts}"
        (self.disks / name).mkdir(parents=True)
        pid = self._namespace('mount --bind "$0/$1" "$0"', self.disks, name)
        wire = f"link add {port} up master br0 type veth peer eth0 netns {pid}"
        plug = f"addr add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
        # The route leads nowhere. Dask finds a host's own address by looking for one.
        for target, commands in [(self._switch, wire), (pid, plug + "route add default dev eth0")]:
            ip = ["nsenter", f"--target={target}", "--net", "ip", "-batch", "-"]
            subprocess.run(ip, input=commands, text=True, check=True)
        return Host(self, name, address, pid)

    def add_s3(self):
        """Every command started from now on is pointed at it."""
        host = self.add_host("s3")
        server = running_s3(self.folder / "s3", host.address, host.enter)
        self.environment |= self.cleanup.enter_context(server)

    def _namespace(self, script, *arguments):
        """It lasts as long as a process that waits for the end of its input."""
        shell = ["sh", "-c", f"{script} && echo ready && exec cat", *arguments]
        holder = subprocess.Popen(
            ["unshare", "--net", "--mount", *shell], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.cleanup.enter_context(holder)
        assert holder.stdout.readline() == b"ready\n"
        return holder.pid


@contextmanager
def private_network(folder):
    with ExitStack() as cleanup:
        yield Network(Path(folder), cleanup)


def tls_settings(folder):
    """Dask's environment variables for one new certificate, which every role trusts and uses."""
    security = Security.temporary()
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    certificate.write_text(security.tls_ca_file)
    key.write_text(security.tls_client_key)
    prefix = "DASK_DISTRIBUTED__COMM__"
    settings = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": str(certificate)}
    for role in ["SCHEDULER", "WORKER", "CLIENT"]:
        settings[f"{prefix}TLS__{role}__CERT"] = str(certificate)
        settings[f"{prefix}TLS__{role}__KEY"] = str(key)
    return settings
