"""Converting HDR and wide-gamut samples to sRGB. Tone mapping compresses only the highlights.

FFmpeg's own mapping takes 2.5 s to start, and either maps diffuse white to level 150-170 or clips highlights.
The transfer functions are those of ITU-R BT.2100.
"""

import functools
from dataclasses import replace

import cv2
import numpy as np

from cnncli.core.strips import Array, Strips
from cnncli.io.samples import Samples

SRGB, PQ, HLG = 13, 16, 18  # transfer functions, as ITU-T H.273 numbers them
VIDEO_GAMMA = 2.4  # BT.1886
WHITE_NITS, HLG_PEAK_NITS = 203, 1000
KNEE = 0.6  # as a fraction of white; lower values are not compressed
BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
# Matrices to BT.709, by the H.273 code of the primaries: BT.2020, DCI-P3 and Display P3.
TO_BT709 = {
    9: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]),
    11: np.array([[1.1575, -0.1549, -0.0026], [-0.0415, 1.0456, -0.0041], [-0.0181, -0.0786, 1.0967]]),
    12: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]),
    1: np.eye(3),
}


def needs_conversion(transfer: int, primaries: int) -> bool:
    return transfer in (PQ, HLG) or (primaries in TO_BT709 and primaries != 1)


def convert_samples(samples: Samples, transfer: int, primaries: int) -> Samples:
    """Return integer RGB samples as sRGB. Others, and those with an ICC profile, are returned unchanged."""
    values = samples.values
    if not needs_conversion(transfer, primaries) or samples.profile or values.shape[2:] not in ((3,), (4,)):
        return samples
    signal = values if samples.white == 65535 else np.rint(values * (65535 / samples.white)).astype(np.uint16)
    convert = _apply_tone_map if transfer in (PQ, HLG) else _convert_gamut
    converted = convert(np.ascontiguousarray(signal[..., :3]), transfer, primaries)
    if samples.alpha:
        converted = np.dstack([converted, signal[..., 3]])
    if (samples.stored_white or samples.white) == 255 and convert is _convert_gamut:
        levels = cv2.convertScaleAbs(converted, alpha=1 / 257)
        return replace(samples, values=levels, white=255, stored_white=None)
    return replace(samples, values=converted, white=65535, stored_white=samples.stored_white or samples.white)


def _convert_gamut(signal: Array, transfer: int, primaries: int) -> Array:
    """Convert 16-bit RGB to BT.709 primaries, clipping out-of-gamut colors. Grays keep their values."""
    decoding, encoding = _build_transfer_tables(transfer == SRGB)

    def convert(strip: Array) -> Array:
        light = cv2.transform(decoding.take(strip), TO_BT709[primaries])
        return np.asarray(encoding.take((np.sqrt(light.clip(0, 1)) * 65535 + 0.5).astype(np.uint16)))

    return Strips.from_array(signal).map(convert).to_array()


@functools.cache
def _build_transfer_tables(is_srgb: bool) -> tuple[Array, Array]:
    """Return lookup tables: signal to linear light, and sqrt(light) to signal (for precision in shadows)."""
    signal = np.linspace(0, 1, 65536)
    light = signal**VIDEO_GAMMA
    if is_srgb:
        light = np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)
    return light.astype(np.float32), np.rint(65535 * np.interp(signal**2, light, signal)).astype(np.uint16)


def _apply_tone_map(signal: Array, transfer: int, primaries: int) -> Array:
    """Convert 16-bit PQ or HLG RGB to 16-bit sRGB. Unknown `primaries` default to BT.2020."""

    def convert(strip: Array) -> Array:
        light: Array = _build_eotf_table(transfer).take(strip)
        if transfer == HLG:  # HLG is scene-referred, so apply the display's system gamma
            gain = cv2.pow(cv2.transform(light, BT2020_LUMINANCE), 0.2)
            light *= gain[..., None] * (HLG_PEAK_NITS / WHITE_NITS)
        light = cv2.transform(light, TO_BT709.get(primaries, TO_BT709[9]))
        # All three channels get the factor of the brightest, which keeps the hue.
        peak = np.maximum(functools.reduce(np.maximum, cv2.split(light)), KNEE)
        compressed = 1 - (1 - KNEE) ** 2 / (peak + (1 - 2 * KNEE))
        levels = light * (65535 * compressed / peak)[..., None]
        return np.asarray(_build_srgb_table().take(levels.clip(0, 65535).astype(np.uint16)))

    return Strips.from_array(signal).map(convert).to_array()


@functools.cache
def _build_eotf_table(transfer: int) -> Array:
    """Map each 16-bit signal to linear light, relative to white (PQ) or to the scene's peak (HLG)."""
    signal = np.linspace(0, 1, 65536)
    if transfer == HLG:
        light = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
    else:
        root = signal ** (32 / 2523)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        light = ratio ** (16384 / 2610) * 10_000 / WHITE_NITS
    return np.asarray(light, np.float32)


@functools.cache
def _build_srgb_table() -> Array:
    light = np.linspace(0, 1, 65536)
    signal = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
    return np.asarray(np.rint(65535 * signal), np.uint16)
