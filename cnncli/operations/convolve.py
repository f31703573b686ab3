"""`convolve`: `correlate`, with the kernel rotated by 180 degrees."""

import functools

from cnncli.operations import correlate

build = functools.partial(correlate.build, flip=True)
