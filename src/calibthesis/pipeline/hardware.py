"""The machine that a result came from."""

import platform
import re
from pathlib import Path

import joblib

_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def describe_hardware() -> str:
    """The processor's name, the number of cores and the operating system."""
    match = re.search(r"model name\s*: (.*)", _cpuinfo())
    processor = match[1] if match else platform.processor() or platform.machine()
    return f"{processor}, {joblib.cpu_count()} cores, {platform.system()}"


def avx2_variables() -> dict[str, str]:
    """Environment variables that limit the libraries to AVX2, since AVX-512 rounds differently.

    Training magnifies that, and processors with and without AVX-512 can have the same name.
    """
    return _AVX2 if "avx512f" in _cpuinfo() else {}


def _cpuinfo() -> str:
    file = Path("/proc/cpuinfo")
    return file.read_text() if file.exists() else ""
