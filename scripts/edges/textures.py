"""Surfaces to paint shapes with. Nothing in a texture is an outline, however strong its contrast is."""

import cv2
import numpy as np
import skimage.data

SIDE = 256
# scikit-image's CC0 photos of surfaces.
PHOTOS = [getattr(skimage.data, name)().astype(np.float32) for name in ("brick", "grass", "gravel")]


def sample_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def standardize(field):
    return ((field - field.mean()) / (field.std() + 1e-6)).astype(np.float32)


def generate_smooth_noise(rng, side, grain):
    """Return noise with a standard deviation of about 1, and a feature size of `grain` pixels."""
    cells = max(2, round(side / grain) + 1)
    return cv2.resize(
        rng.standard_normal((cells, cells), np.float32), (side, side), interpolation=cv2.INTER_CUBIC
    )


def warp(rng, field, stretch=1.0):
    """Rotate `field`, stretch it along one axis, and distort it slightly."""
    angle, bend = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)], p=[0.25, 0.15, 0.6]), rng.uniform(0, 12)
    y, x = np.indices((SIDE, SIDE), np.float32)
    x, y = (values + bend * generate_smooth_noise(rng, SIDE, 70) for values in (x, y))
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    maps = (along / stretch).astype(np.float32), across.astype(np.float32)
    return cv2.remap(field, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def generate_clouds(rng):
    slope, largest = rng.uniform(-0.2, 0.7), sample_log_uniform(rng, 4, 40)
    grains = [grain for grain in (1.3, 2.5, 5, 10, 20, 40) if grain <= largest]
    return sum(grain**slope * generate_smooth_noise(rng, SIDE, grain) for grain in grains)


def generate_rock(rng):
    """A rough surface, lit from one side."""
    height = abs(generate_clouds(rng)) if rng.random() < 0.5 else generate_clouds(rng)
    lit = standardize(np.roll(height, 1, 0) - height) + rng.uniform(0, 1) * standardize(height)
    return warp(rng, np.tanh(lit * rng.uniform(0.2, 1.2)), sample_log_uniform(rng, 1, 4))


def generate_streaks(rng):
    """Fur, wood and water."""
    return warp(rng, generate_clouds(rng), sample_log_uniform(rng, 3, 14))


def generate_spots(rng):
    field = warp(
        rng, generate_smooth_noise(rng, SIDE, sample_log_uniform(rng, 2, 8)), sample_log_uniform(rng, 1, 3)
    )
    return np.tanh((field - rng.uniform(0, 1.3)) * rng.uniform(2, 6))


def generate_stripes(rng):
    """Zebras, cloth and rows of windows."""
    y, x = np.indices((SIDE, SIDE), np.float32) * (2 * np.pi / sample_log_uniform(rng, 4, 16))
    wave = np.sin(y + rng.uniform(0, 2.5) * generate_smooth_noise(rng, SIDE, 22))
    if rng.random() < 0.4:
        wave = np.minimum(wave, np.sin(x * rng.uniform(0.5, 1.3)))
    return warp(rng, np.tanh((wave - rng.uniform(-0.6, 0.6)) * 3).astype(np.float32))


def generate_leaves(rng):
    """Foliage, pebbles and crowds: many small things over each other, in light and dark clumps."""
    field, size = np.zeros((2 * SIDE, 2 * SIDE), np.float32), sample_log_uniform(rng, 2, 20)
    count = int(min(9000, 120_000 * sample_log_uniform(rng, 0.08, 1.5) / size**2))
    light = generate_smooth_noise(rng, 2 * SIDE, 8 * size)
    centers, lengths = rng.integers(0, 2 * SIDE, (count, 2)), size * np.exp(rng.normal(0, 0.45, count))
    shades = rng.normal(0, 1, count) + rng.uniform(0, 0.9) * light[centers[:, 1], centers[:, 0]]
    has_shadows = rng.random() < 0.5
    for center, length, shade in zip(centers.tolist(), lengths, shades, strict=True):
        axes, rotation = (round(length), max(1, round(length * rng.uniform(0.25, 0.9)))), rng.uniform(0, 180)
        if has_shadows:
            cv2.ellipse(field, (center[0], center[1] + round(size / 3)), axes, rotation, 0, 360, -2.5, -1)
        cv2.ellipse(field, center, axes, rotation, 0, 360, float(shade), -1)
    return cv2.resize(field, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def generate_blades(rng):
    """Grass, twigs and hair."""
    field, length = np.zeros((2 * SIDE, 2 * SIDE), np.float32), sample_log_uniform(rng, 12, 90)
    count, width = int(sample_log_uniform(rng, 15_000, 130_000) / length), int(rng.integers(2, 5))
    starts = rng.uniform(-30, 2 * SIDE + 30, (count, 2))
    angles = rng.normal(0, sample_log_uniform(rng, 0.15, 2), count)
    ends = starts + length * rng.uniform(0.3, 1.4, (count, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    shades = rng.normal(rng.uniform(-1, 1), 1, count)
    for start, end, shade in zip(starts.astype(int).tolist(), ends.astype(int).tolist(), shades, strict=True):
        cv2.line(field, start, end, float(shade), int(rng.integers(1, width + 1)))
    return warp(rng, cv2.resize(field, (SIDE, SIDE), interpolation=cv2.INTER_AREA))


def sample_photo(rng):
    zoom = sample_log_uniform(rng, 0.25, 1)
    small = cv2.resize(
        PHOTOS[rng.integers(len(PHOTOS))], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA
    )
    return warp(rng, small, sample_log_uniform(rng, 1, 2))


WEIGHTS = {
    generate_clouds: 2,
    generate_rock: 2,
    generate_streaks: 2,
    generate_spots: 1,
    generate_stripes: 1,
    generate_leaves: 3,
    generate_blades: 2,
    sample_photo: 1,
}
GENERATORS = [generate for generate, weight in WEIGHTS.items() for _ in range(weight)]


def build_texture_bank(rng, count):
    return [standardize(GENERATORS[index % len(GENERATORS)](rng)) for index in range(count)]
