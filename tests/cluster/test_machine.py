import os
import subprocess
import sys

import pytest

from reco.cluster.machine import avoid_slow_instructions, cores, free_memory

ZEN_4 = ("AuthenticAMD", 25, "avx2 avx512f avx512dq")


def steered(tmp_path, processor, **environment):
    vendor, family, flags = processor
    core = f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: 17\nflags\t\t: fpu {flags}\n"
    cpuinfo = tmp_path / "cpuinfo"
    cpuinfo.write_text(f"processor\t: 0\n{core}\nprocessor\t: 1\n{core}\n")
    avoid_slow_instructions(environment, str(cpuinfo))
    return environment


def numpy_features(environment):
    code = (
        "from numpy._core._multiarray_umath import __cpu_dispatch__, __cpu_features__\n"
        "print(*(name for name in __cpu_dispatch__ if __cpu_features__[name]))"
    )
    clean = {name: value for name, value in os.environ.items() if not name.startswith("NPY_")}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code]
    return set(subprocess.check_output(command, env=clean | environment, text=True).split())


def test_zen_4_keeps_avx2_and_loses_avx512_on_the_installed_numpy(tmp_path, need):
    features = numpy_features({})
    need(features & {"AVX2", "X86_V3"}, "this processor has no AVX2")
    wide = {name for name in features if name.startswith(("AVX512", "X86_V4"))}
    assert numpy_features(steered(tmp_path, ZEN_4)) == features - wide


@pytest.mark.parametrize(
    "processor",
    [
        pytest.param(("AuthenticAMD", 25, "avx2 bmi2"), id="Zen 3"),
        pytest.param(("AuthenticAMD", 26, "avx2 avx512f avx512dq"), id="Zen 5"),
        pytest.param(("GenuineIntel", 6, "avx2 avx512f avx512dq"), id="Xeon"),
    ],
)
def test_other_processors_are_left_alone(tmp_path, processor):
    assert steered(tmp_path, processor) == {}


@pytest.mark.parametrize("name", ["NPY_ENABLE_CPU_FEATURES", "NPY_DISABLE_CPU_FEATURES"])
def test_the_users_own_choice_stands(tmp_path, name):
    assert steered(tmp_path, ZEN_4, **{name: "X86_V4"}) == {name: "X86_V4"}


def test_a_system_without_cpuinfo_is_left_alone(tmp_path):
    environment = {}
    avoid_slow_instructions(environment, str(tmp_path / "missing"))
    assert environment == {}


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
            "sys/fs/cgroup/job/memory.max": "1000\n",
            "sys/fs/cgroup/job/memory.current": "900\n",
            "sys/fs/cgroup/job/memory.stat": "anon 400\nactive_file 200\ninactive_file 300\n",
        },
        {
            "proc/self/cgroup": "2:cpu:/\n1:memory:/docker/unseen\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "900\n",
            "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500\n",
        },
    ],
    ids=["cgroup 2", "cgroup 1"],
)
def test_a_containers_limit_counts_and_its_file_cache_is_free(tmp_path, files):
    assert free_memory(tmp_path) > 10**6
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert free_memory(tmp_path) == 600


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_cores_heed_a_containers_quota(tmp_path, monkeypatch, membership, limits, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    texts = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in {"proc/self/cgroup": membership, **texts}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores(tmp_path) == expected
