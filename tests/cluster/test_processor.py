import pytest

from reco.cluster.processor import avoid_slow_instructions

AVX2_ONLY = {"NPY_ENABLE_CPU_FEATURES": "X86_V3"}
ZEN_4 = ("AuthenticAMD", 25, "avx2 avx512f avx512dq")


def steered(tmp_path, processor, **environment):
    vendor, family, flags = processor
    core = f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: 17\nflags\t\t: fpu {flags}\n"
    cpuinfo = tmp_path / "cpuinfo"
    cpuinfo.write_text(f"processor\t: 0\n{core}\nprocessor\t: 1\n{core}\n")
    avoid_slow_instructions(environment, str(cpuinfo))
    return environment


def test_zen_4_is_kept_to_avx2(tmp_path):
    assert steered(tmp_path, ZEN_4) == AVX2_ONLY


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
