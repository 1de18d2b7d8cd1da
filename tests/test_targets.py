"""Target detection. `make check-old-cpus` also runs this on emulated CPUs."""

import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_features__ as numpy_features

import qops
from operators.calls import make_calls

# AVX-VNNI is missing because NumPy does not detect it.
AVX2 = ["AVX2", "FMA3", "F16C"]
AVX512 = [*AVX2, "AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL"]
FEATURES = {
    "portable": [],
    "avx2": AVX2,
    "avx512": AVX512,
    "avx512_vnni": [*AVX512, "AVX512VNNI"],
    "neon_dot": ["ASIMDDP"],
}


def is_compiled(name):
    try:
        qops.set_isa(name)
    except ValueError as error:
        return "is not a target of this build" not in str(error)
    return True


@pytest.mark.parametrize("name", FEATURES)
def test_a_target_is_available_exactly_if_the_cpu_has_its_features(name):
    has_features = all(numpy_features[feature] for feature in FEATURES[name])
    if has_features and not is_compiled(name):
        pytest.skip(f"QOPS_TARGETS omits {name}")
    if has_features:
        assert name in qops.available_isas()
        qops.set_isa(name)
        assert qops.get_isa() == name
    else:
        assert name not in qops.available_isas()
        with pytest.raises(ValueError, match=f"'{name}' is not a target .* are portable"):
            qops.set_isa(name)


def test_every_operator_is_bit_identical_to_the_portable_target(isa):
    for name, call in make_calls((2, 19, 6, 7)).items():
        results = []
        for target in isa, "portable":
            qops.set_isa(target)
            y = call.run(*call.arrays)
            results.append(y.data if isinstance(y, qops.QTensor) else y)
        np.testing.assert_array_equal(*results, err_msg=name)


def test_the_extension_has_no_software_model():
    assert not [name for name in qops.available_isas() if name.endswith("_model")]


@pytest.mark.parametrize(
    ("definitions", "message"),
    [
        (["-DQOPS_TARGETS=portable,avx3"], "'avx3' is not a target. Choose from: all, portable"),
        (
            ["-DQOPS_TARGETS=" + ("neon_dot" if platform.machine() == "x86_64" else "avx2")],
            "is a target for",
        ),
        (["-DQOPS_TARGETS=models", "-DSKBUILD_STATE=wheel"], "'avx512_model' is a test-only"),
    ],
)
def test_cmake_rejects_invalid_targets(definitions, message, tmp_path):
    command = ["cmake", "-G", "Ninja", "-S", Path(__file__).parents[1], "-B", tmp_path]
    result = subprocess.run([*command, *definitions], capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert message in " ".join(result.stderr.split())
