"""Process attributes that a client cannot pass to a worker. The daemon's must match the client's."""

import contextlib
import ctypes
import os
import re
import site
import sys
from pathlib import Path
from typing import Any

from cnncli.cli.process import DEFAULT_ENVIRONMENT
from cnncli.models import NO_TELEMETRY

# Variables that Python, the C library or our libraries read only once.
READ_ONCE = re.compile(
    r"(PYTHON|LD_|GLIBC_|MALLOC_|LANG|LC_(ALL|CTYPE|MESSAGES)|HF_|HUGGING|TRANSFORMERS_|(PY)?TORCH|TIMM_|CUDA_"
    r"|OMP_|MKL_|OPENBLAS_|NPY_|NUMPY_|OPENCV_|OPENVINO_|OV_|ONEDNN_|DNNL_|ORT_|MPL|MATPLOTLIB|DASK_|SSL_).*"
    r"|XDG_(CACHE|CONFIG)_HOME|HOME|TZ|TMPDIR|TEMP|TMP|(HTTPS?|ALL|NO)_PROXY",
    re.IGNORECASE,
)
CREDENTIALS = re.compile(r"^(?:Uid|Gid|Groups|CapEff|NoNewPrivs|Seccomp):.*", re.MULTILINE)
IOPRIO_GET, IOPRIO_WHO_PROCESS = {"x86_64": 252, "aarch64": 31, "riscv64": 31, "ppc64le": 274}, 1
CGROUP_LIMITS = ("memory.max", "memory.high", "cpu.max")


def read_conditions(pid: int, description: dict[str, Any]) -> dict[str, object]:
    """Return the attributes of process `pid`, keyed by the names that `cnn warm --status` reports."""
    environment = DEFAULT_ENVIRONMENT | get_environment(description)
    process = Path(f"/proc/{pid}")
    return {
        **{name: value for name, value in environment.items() if READ_ONCE.fullmatch(name)},
        "Python's options": (description["interpreter"], description["path"][1:]),
        "the set of cores": os.sched_getaffinity(pid),
        "the priority": os.getpriority(os.PRIO_PROCESS, pid),
        "the scheduling policy": (os.sched_getscheduler(pid), os.sched_getparam(pid).sched_priority),
        "the I/O priority": _get_io_priority(pid),
        "the OOM score": _read_text(process / "oom_score_adj"),
        "a ulimit": _read_text(process / "limits"),
        "a limit of the control group": _read_cgroup_limits(_read_text(process / "cgroup")),
        "the user's rights": CREDENTIALS.findall(_read_text(process / "status")),
        "the container": [_get_file_identity(process / name) for name in ("root", "ns/mnt", "ns/net")],
    }


def get_environment(description: dict[str, Any]) -> dict[str, str]:
    variables = description["environment"]
    return {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()} | NO_TELEMETRY


def find_difference(expected: dict[str, object], actual: dict[str, object]) -> str | None:
    return next((name for name in expected | actual if expected.get(name) != actual.get(name)), None)


def hash_installation() -> object:
    """Return a value that changes when a package is installed or removed, or a loaded module is edited."""
    directories = filter(os.path.isdir, [*site.getsitepackages(), site.getusersitepackages()])
    packages = [
        name for directory in directories for name in os.listdir(directory) if name.endswith(".dist-info")
    ]
    files = [module.__file__ or "" for name, module in sys.modules.items() if name.startswith("cnncli")]
    try:
        return sorted(packages), [os.stat(file).st_mtime_ns for file in files]
    except OSError:
        return None


def _get_io_priority(pid: int) -> int | None:
    """Return what `ionice` sets. Neither Python nor glibc wraps this system call."""
    number = IOPRIO_GET.get(os.uname().machine)
    return None if number is None else int(ctypes.CDLL(None).syscall(number, IOPRIO_WHO_PROCESS, pid))


def _read_cgroup_limits(membership: str) -> list[str]:
    """Return the limits, not the cgroup's name, since each terminal may have its own cgroup."""
    group = Path(membership.rpartition("::")[2].strip().lstrip("/"))
    files = (Path("/sys/fs/cgroup", path, name) for path in (group, *group.parents) for name in CGROUP_LIMITS)
    return [f"{file} {text}" for file in files if (text := _read_text(file)) and not text.startswith("max")]


def _read_text(file: Path) -> str:
    with contextlib.suppress(OSError):
        return file.read_text(errors="replace")
    return ""


def _get_file_identity(path: Path) -> object:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
