"""User-facing errors. Any other exception is a bug."""

import errno
import sys
from collections.abc import Iterable, Mapping


class CnnError(Exception):
    """A fatal error. The message names the file or option, the cause, and the fix."""

    exit_code = 1

    def __init__(self, message: str, advice: str | None = None) -> None:
        """`advice` is trusted text, printed unescaped after `message`, which may quote user input."""
        super().__init__(message)
        self.advice = advice


class InputError(CnnError, ValueError):
    """One input is invalid. The other inputs of a run are still processed."""


class ImageSizeError(InputError):
    """An option does not fit the image's size, and so fits no other frame of its video."""


class UsageError(CnnError, ValueError):
    """An option, or a combination of options, is invalid."""

    exit_code = 2


def is_closed_pipe(error: BaseException | None) -> bool:
    """Return whether `error` is a broken pipe. Windows reports one as EINVAL without a file name."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or (is_invalid and sys.platform == "win32")


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch, OpenVINO and ONNX Runtime raise generic errors, so their messages are matched too."""
    patterns = ("out of memory", "bad_alloc", "failed to allocate", "cannot allocate", "alloc_failed")
    return isinstance(error, MemoryError) or any(pattern in str(error).lower() for pattern in patterns)


def get_first_line(error: BaseException) -> str:
    """Return the first line of a library's error message, truncated for quoting."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def wrap_library_error(prefix: str, error: BaseException) -> CnnError:
    """Return a CnnError with the last line of a runtime's `error`. Earlier lines are source locations."""
    if is_out_of_memory(error):
        return CnnError(f"{prefix}: not enough memory", "Free memory, or choose a smaller --size or model.")
    cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
    return CnnError(f"{prefix}: {cause[-200:]}")


def suggest_name(word: str, names: Iterable[str] | Mapping[str, str], default: str = "") -> str:
    """Return "Did you mean ...?" for `names` close to `word`, or `default`. A mapping holds display names."""
    import difflib

    candidates = list(names)
    variants = [name for name in candidates if name.startswith(f"{word}-")]  # sobel-x and sobel-y
    matches = variants[:3] or difflib.get_close_matches(word, candidates, 1, cutoff=0.7)
    suggestions = [names[name] if isinstance(names, Mapping) else name for name in matches]
    return f"Did you mean {' or '.join(suggestions)}?" if suggestions else default
