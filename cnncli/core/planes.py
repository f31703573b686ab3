"""A YUV 4:2:0 video frame: 8-bit luma, and two chroma planes at half resolution."""

from typing import NamedTuple

from cnncli.core.strips import Array

BLACK, WHITE, NEUTRAL_CHROMA, MAX_CHROMA = 16, 235, 128, 240  # in the limited range


class Planes(NamedTuple):
    luma: Array
    blue: Array
    red: Array
    is_bt601: bool  # or else BT.709
