"""Random histories of an output directory, checked against a model of the overwrite and resume rules."""

import io
import itertools
import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from conftest import encode_image, read_contents
from histories import KILLED, run_forked

SETTINGS = [("pool", "--mode", "max"), ("pool", "--mode", "sum"), ("correlate", "-k", "0 3 0")]
NAMES = [f"{stem}.npy" for stem in "abcd"]
HISTORY_COUNT = int(os.environ.get("CNN_TEST_HISTORIES", 12))


def compute_result(settings, number):
    """Return the result for a 2x2 input filled with `number`. It is unique to the arguments."""
    side, gain = {"max": (1, 1), "sum": (1, 4), "0 3 0": (2, 3)}[settings[-1]]
    return np.full((side, side), gain * number)


def is_result(content, settings, number):
    return content.startswith(b"\x93NUMPY") and np.array_equal(
        np.load(io.BytesIO(content)), compute_result(settings, number)
    )


@dataclass
class WriteRecord:
    """The model's record of one content that cnn wrote under one name."""

    command: str
    number: int
    path: str | None  # the last input that produced it; None if unknown after a kill
    is_certain: bool = True  # False if a forced run may have replaced an identical file of the user's
    paths: set = field(default_factory=set)  # all inputs that have produced it


class History:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.numbers = itertools.count(1, 12)
        self.directory = "out"
        self.written = {}  # by name and content
        self.last_written = {}  # by name
        self.planned = set()  # (name, settings, number) of every output that any run planned
        self.last_settings = {None}  # of the directory's last run; a kill may leave two possible
        for directory in ("x", "y"):
            os.mkdir(directory)
            for name in NAMES[:3]:
                self.add_input(f"{directory}/{name}")

    def list_files(self):
        return {name: content for name, content in read_contents(self.directory).items() if name[0] != "."}

    def choose_input(self):
        return f"{self.rng.choice('xxy')}/{self.rng.choice(NAMES)}"

    def add_input(self, path=None):
        """All inputs have one size and one time, as after `cp -p` from an archive."""
        Path(path := path or self.choose_input()).write_bytes(
            encode_image(np.full((2, 2), next(self.numbers)), "npy")
        )
        os.utime(path, (1e9, 1e9))

    def copy_input(self):
        if os.path.exists(source := self.choose_input()) and (target := self.choose_input()) != source:
            shutil.copy2(source, target)

    def swap_inputs(self):
        first, second = (f"x/{name}" for name in self.rng.sample(NAMES[:3], 2))
        for source, target in ((first, "spare"), (second, first), ("spare", second)):
            os.rename(source, target)

    def edit_output(self):
        """Edit or create a file. An edit keeps the size, and may keep the mtime."""
        os.makedirs(self.directory, exist_ok=True)
        path = Path(self.directory, self.rng.choice([*NAMES, "notes.npy"]))
        before = path.stat() if path.exists() else None
        path.write_bytes(self.rng.randbytes(before.st_size if before else 50))
        if before and self.rng.random() < 0.5:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def remove_output(self):
        Path(self.directory, self.rng.choice(NAMES)).unlink(missing_ok=True)

    def rename_output(self):
        source, target = (Path(self.directory, name) for name in self.rng.sample(NAMES, 2))
        # Bytes that cnn wrote under that name, or was about to, cannot be told from its own.
        planned = [plan[1:] for plan in self.planned if plan[0] == target.name]
        if source.exists() and not any(is_result(source.read_bytes(), *plan) for plan in planned):
            source.rename(target)

    def copy_directory(self):
        if os.path.isdir(self.directory):
            copy = self.rng.choice([shutil.copy, shutil.copy2])
            self.directory = shutil.copytree(self.directory, f"{self.directory}+", copy_function=copy)

    def run_and_check(self):
        rng = self.rng
        settings, source = rng.choices(SETTINGS, (4, 2, 1))[0], rng.choice("xxxxy")
        force, resume = rng.random() < 0.25, rng.random() < 0.5
        kill_at = rng.randrange(8) if rng.random() < 0.25 else None
        inputs = {path.name: int(np.load(path)[0, 0]) for path in Path(source).iterdir()}
        self.planned |= {(name, settings, number) for name, number in inputs.items()}
        command = (*settings, source, "-o", self.directory, *["--force"] * force, *["--resume"] * resume)
        shards = [("--shard", f"{index}/2") for index in (0, 1)] if rng.random() < 0.25 else [()]
        before, snapshot = self.list_files(), read_contents(self.directory, with_records=True)
        statuses = [
            run_forked(*command, *shard, "-j", rng.choice([1, 2]), kill_at=kill_at) for shard in shards
        ]
        after = self.list_files()
        assert set(statuses) <= {0, 2, KILLED}

        may_replace, must_replace = {}, {}  # without --force, by name
        for name, content in before.items():
            record, path = self.written.get((name, content)), f"{source}/{name}"
            is_own = name in inputs and record is not None and record.command == settings[0]
            may_replace[name] = is_own and (record.number == inputs[name] or path in record.paths)
            must_replace[name] = (
                is_own and record.is_certain and (record.number == inputs[name] or path == record.path)
            )
            if not (may_replace[name] or (force and name in inputs)):
                assert after[name] == content, f"{name} was lost"
            last = self.last_written.get(name)
            if resume and not record and last and (last.command, last.path) == (settings[0], path):
                assert after[name] == content, f"the edited {name} was not kept"
                must_replace[name] = True

        has_other_options = any(
            setting and setting[0] == settings[0] and setting != settings for setting in self.last_settings
        )
        if force or (
            all(must_replace[name] for name in before if name in inputs)
            and not (resume and has_other_options)
        ):
            assert 2 not in statuses, "it was refused"
        if set(statuses) == {2}:
            assert read_contents(self.directory, with_records=True) == snapshot
        if set(statuses) == {0}:
            for name, number in inputs.items():
                record = self.written.get((name, before.get(name)))
                is_edited = name in before and not (record and record.is_certain)
                assert is_result(after[name], settings, number) or (resume and is_edited), f"{name} is stale"

        for name, number in inputs.items():
            if name in after and is_result(after[name], settings, number):
                is_confirmed = set(statuses) == {0} or after[name] != before.get(name)
                is_untouched = after[name] == before.get(name) and (resume or not is_confirmed)
                if is_untouched and not force and (name, after[name]) not in self.written:
                    continue  # the user's file happens to be right
                record = self.written.setdefault(
                    (name, after[name]), WriteRecord(settings[0], number, None, False)
                )
                record.is_certain |= not is_untouched
                record.path = f"{source}/{name}" if is_confirmed else None
                record.paths.add(f"{source}/{name}")
                self.last_written[name] = record if record.is_certain else None
        if set(statuses) != {2}:
            self.last_settings = {settings} if 0 in statuses else self.last_settings | {settings}
        self.last_written = {name: record for name, record in self.last_written.items() if name in after}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
@pytest.mark.sampled(12)
def test_no_history_loses_a_file_or_keeps_a_stale_one(seed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history = History(seed)
    changes = (
        "add_input",
        "copy_input",
        "swap_inputs",
        "edit_output",
        "remove_output",
        "rename_output",
        "copy_directory",
    )
    for _ in range(30):
        history.run_and_check()
        for change in history.rng.sample(changes, history.rng.randrange(3)):
            getattr(history, change)()
