"""The scripts in this directory time a part of themselves, and print the duration for `run.py`."""

import timeit


def print_seconds(seconds):
    print(f"seconds: {seconds}")


def print_time_of_one_call(function):
    function()
    calls, seconds = timeit.Timer(function).autorange()
    print_seconds(seconds / calls)
