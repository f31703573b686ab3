import os
import sys
import time
from unittest import mock

import pytest

from cnncli.io import temporary_files


@pytest.mark.skipif(sys.platform == "win32", reason="process ids are not probed on Windows")
@pytest.mark.parametrize(
    ("age_seconds", "is_kept"), [(0, True), (2 * temporary_files.MAX_IDLE_SECONDS, False)]
)
def test_file_with_another_users_pid_is_removed_only_when_idle(tmp_path, age_seconds, is_kept):
    path = tmp_path / temporary_files.create_name("out.png")
    path.touch()
    modified_time = time.time() - age_seconds
    os.utime(path, (modified_time, modified_time))
    with mock.patch("os.kill", side_effect=PermissionError):
        temporary_files.remove_stale([str(tmp_path / "out.png")])
    assert path.exists() == is_kept
