"""A forward pass for each photo, as the command runs them, and nothing else.

Usage: TASK -m MODEL [--weights FILE] DIRECTORY_OR_PHOTO.
"""

import argparse
import time
from pathlib import Path

from clock import print_seconds

import cnncli
from cnncli.cli import process
from cnncli.core.context import get_thread_limit
from cnncli.core.parallel import map_parallel
from cnncli.models.network import Network

parser = argparse.ArgumentParser()
for name in ("task", "source", "-m", "--weights"):
    parser.add_argument(name)
arguments = parser.parse_args()
source = Path(arguments.source)
photos = sorted(source.iterdir()) if source.is_dir() else [source]

process.use_huge_pages()
network = Network.from_options(arguments.task, arguments.m, arguments.weights, device="cpu")
network = network.configure_for_job(len(photos), get_thread_limit())
photo = cnncli.read_image(photos[0])
inputs = {"image": network.preprocess(photo)}
list(map_parallel(network.forward, [inputs] * 2))
started = time.perf_counter()
for _ in map_parallel(network.forward, [inputs] * len(photos)):
    pass
print_seconds(time.perf_counter() - started)
