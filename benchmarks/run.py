"""Times `cnn` and its peers in turn, as whole processes on the same inputs, and prints the ratios."""

import argparse
import compileall
import contextlib
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import filter_cases
import gpu_cases
import model_cases
import numpy as np
import object_cases
from commands import CNN, OUT, Commands
from PIL import Image

import cnncli

TIMEOUT = 300  # seconds; a command that needs more is stopped, and not run again


def run_once(name: str, command: list[str], timeout: float) -> float:
    """Run a command with an empty results/NAME as its output, and return its duration in seconds."""
    directory = Path("results", name)
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    command = [os.path.join(directory, word) if word.startswith(OUT) else word for word in command]
    started = time.perf_counter()
    try:
        finished = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return math.inf
    if finished.returncode:
        sys.exit(f"{command} failed:\n{finished.stderr.decode()}")
    reported_time = re.fullmatch(rb"seconds: (\S+)\s*", finished.stdout)
    return float(reported_time[1]) if reported_time else time.perf_counter() - started


def compare_results(case: str, peer: str) -> str:
    ours, theirs = (sorted(Path("results", name).rglob("*.png")) for name in ("cnn", peer))
    if not (ours and theirs):
        return ""
    if "segment" in case:
        same = np.asarray(Image.open(ours[0])) == np.asarray(Image.open(theirs[0]))
        return f"{100 * same.mean():.6g}% agree"
    sizes = [sum(file.stat().st_size for file in files) for files in (ours, theirs)]
    return f"{sizes[0] / sizes[1]:.2f}x the size"


def measure_case(case: str, commands: Commands, repeats: int, timeout: float = TIMEOUT) -> None:
    commands = {name: command for name, command in commands.items() if shutil.which(command[0])}
    for name in commands.keys() & {"cnn", "before"}:
        run_once(name, commands[name], 10 * timeout)  # converts a model, and brings the input into memory
    # Interleaving spreads machine noise over all commands.
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            if math.inf not in times[name]:
                times[name].append(run_once(name, command, timeout))
    medians = {name: statistics.median(runs) for name, runs in times.items()}
    ours = medians.pop("cnn")
    ratios = [
        f"{peer} {seconds / ours:.3g}x" if seconds < math.inf else f"{peer} over {timeout / ours:.0f}x"
        for peer, seconds in medians.items()
    ]
    duration = f"{ours:.2f} s" if ours >= 0.1 else f"{1000 * ours:.3g} ms"
    result = next((compare_results(case, peer) for peer in medians), "")
    print(f"| {case} | {duration} | {'; '.join(ratios)} | {result} |", flush=True)


def add_checkout(checkout: str | None, commands: Commands) -> Commands:
    """Replace the peers with the same command, run from another checkout."""
    if not checkout:
        return commands
    return {"cnn": ["env", *commands["cnn"]], "before": ["env", f"PYTHONPATH={checkout}", *commands["cnn"]]}


@contextlib.contextmanager
def run_daemon():
    subprocess.run([CNN, "warm", "-q"], check=True)
    try:
        yield
    finally:
        subprocess.run([CNN, "warm", "--stop", "-q"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names contain one of these")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=TIMEOUT)
    parser.add_argument("--work", help="a directory that keeps the generated inputs between runs")
    parser.add_argument("--against", type=os.path.abspath, help="another checkout of cnn, as the only peer")
    arguments = parser.parse_args()
    if "CNN_TEST_DATA" not in os.environ:
        print("skipped: CNN_TEST_DATA does not name the directory that holds images/photos")
        return
    os.environ["CNN_TEST_DATA"] = os.path.abspath(os.environ["CNN_TEST_DATA"])
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

    compileall.compile_dir(Path(cnncli.__file__).parent, quiet=1)  # an editable install may lack bytecode
    print("| Work | cnn | Speed-up against each peer | Result, against the first |\n|---|--:|---|---|")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(arguments.work or scratch):
        os.environ["CNN_CACHE_DIR"] = os.path.abspath("cache")
        for case, commands in (
            filter_cases.CASES | model_cases.CASES | object_cases.CASES | gpu_cases.CASES
        ).items():
            if not arguments.words or any(word in case for word in arguments.words):
                with run_daemon() if case.startswith("warm") else contextlib.nullcontext():
                    measure_case(
                        case,
                        add_checkout(arguments.against, commands()),
                        arguments.repeats,
                        arguments.timeout,
                    )


if __name__ == "__main__":
    main()
