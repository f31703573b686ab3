"""Drawn scenes with their outlines: textured shapes over each other, as a camera would see them."""

import cv2
import numpy as np
from textures import SIDE as TEXTURE_SIDE
from textures import build_texture_bank, generate_smooth_noise, sample_log_uniform

SIDE = 128
SUPERSAMPLING = 4
# Lightness, and two axes of color, to RGB.
TO_RGB = np.array([[1, 1, 1], [0.9, 0.05, -1.1], [-0.6, 0.55, -0.6]], np.float32)


def draw_blob(rng, canvas, center, radius):
    angles = np.linspace(0, 2 * np.pi, 80, endpoint=False)
    rough, orders = rng.uniform(0.1, 0.5), np.arange(2, 12)[:, None]
    waves = rng.normal(0, rough, (10, 1)) / orders * np.cos(orders * angles + rng.uniform(0, 7, (10, 1)))
    ring = radius * np.exp(waves.sum(axis=0)) * [np.cos(angles), np.sin(angles) * rng.uniform(0.35, 1)]
    theta = rng.uniform(0, np.pi)
    points = (np.array([[np.cos(theta), -np.sin(theta)], [np.sin(theta), np.cos(theta)]]) @ ring).T + center
    cv2.fillPoly(canvas, [(points * SUPERSAMPLING).astype(np.int32)], 255)


def draw_polygon(rng, canvas, center, radius):
    if rng.random() < 0.5:  # upright, as buildings are
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * rng.uniform(0.25, 1.2, 2) + rng.normal(
            0, 0.04, (4, 2)
        )
    else:
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 8)))
        corners = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.6, 1.4, (len(angles), 1))
    cv2.fillPoly(canvas, [((center + radius * corners) * SUPERSAMPLING).astype(np.int32)], 255)


def draw_horizon(rng, canvas, center, _):
    across = np.linspace(-SIDE * 1.5, SIDE * 1.5, 60)
    down = np.cumsum(np.convolve(rng.normal(0, sample_log_uniform(rng, 0.2, 8), 60), np.ones(3) / 3, "same"))
    line = np.vstack([np.stack([across, down - down[30]], 1), [[300, 300], [-300, 300]]])
    theta = rng.choice([rng.normal(0, 0.1), rng.uniform(0, 2 * np.pi)])
    points = line @ np.array([[np.cos(theta), np.sin(theta)], [-np.sin(theta), np.cos(theta)]]) + center
    cv2.fillPoly(canvas, [(points * SUPERSAMPLING).astype(np.int32)], 255)


def draw_limb(rng, canvas, center, radius):
    """A leg, a pole or a branch."""
    angle, width, curl = rng.uniform(0, 2 * np.pi), sample_log_uniform(rng, 2.5, 14), rng.choice([0, 0.25])
    for _ in range(8):
        end = center + (radius / 4 + 4) * np.array([np.cos(angle), np.sin(angle)])
        cv2.line(
            canvas,
            *((values * SUPERSAMPLING).astype(int).tolist() for values in (center, end)),
            255,
            round(width * SUPERSAMPLING),
        )
        center, angle, width = end, angle + rng.normal(0, curl), max(2, width * rng.uniform(0.85, 1.05))


def draw_animal(rng, canvas, center, radius):
    draw_blob(rng, canvas, center, radius * 0.7)
    for _ in range(rng.integers(1, 5)):
        draw_limb(rng, canvas, center + rng.normal(0, radius / 4, 2), radius * 0.6)


SHAPE_WEIGHTS = {draw_blob: 3, draw_polygon: 2, draw_horizon: 2, draw_limb: 1, draw_animal: 2}
SHAPES = [draw for draw, weight in SHAPE_WEIGHTS.items() for _ in range(weight)]


def generate_shape(rng):
    """Return the per-pixel coverage of a random shape."""
    canvas = np.zeros((SIDE * SUPERSAMPLING, SIDE * SUPERSAMPLING), np.uint8)
    SHAPES[rng.integers(len(SHAPES))](rng, canvas, rng.uniform(0, SIDE, 2), sample_log_uniform(rng, 11, 80))
    return cv2.resize(canvas, (SIDE, SIDE), interpolation=cv2.INTER_AREA) / np.float32(255)


class Bank:
    """Textures and shapes that are drawn once, and used in many scenes."""

    def __init__(self, rng, count):
        self.textures = build_texture_bank(rng, count)
        self.shapes = [blur(generate_shape(rng), sample_log_uniform(rng, 0.4, 2.5)) for _ in range(3 * count)]


def choose_texture(rng, bank):
    top, left = rng.integers(0, TEXTURE_SIDE - SIDE, 2)
    crop = bank.textures[rng.integers(len(bank.textures))][top : top + SIDE, left : left + SIDE]
    return np.rot90(crop, rng.integers(4))


def generate_surface(rng, bank, color, texture_strength):
    """A textured and shaded color, in light and color axes. The texture fades in and out."""
    planes = np.empty((SIDE, SIDE, 3), np.float32)
    planes[:] = color
    for contrast in (
        texture_strength * sample_log_uniform(rng, 0.012, 0.2) * np.array([1, rng.uniform(0, 0.7)])
    ):
        field = choose_texture(rng, bank) * np.exp(rng.uniform(0, 0.6) * generate_smooth_noise(rng, SIDE, 45))
        tint = contrast * np.array([1, *(color[1:] + rng.normal(0, [0.2, 0.1]))])
        planes += field[..., None] * tint.astype(np.float32)
    # Folds, facets and cast shadows change the light sharply, but neither the hue nor the texture.
    for _ in range(rng.choice([0, 1, 2, 4])):
        patch = np.rot90(bank.shapes[rng.integers(len(bank.shapes))], rng.integers(4))
        patch = patch * (0.6 + 0.5 * generate_smooth_noise(rng, SIDE, 35)).clip(0, 1)
        planes *= np.exp(rng.normal(-0.1, 0.3) * patch)[..., None]
    shading = rng.uniform(0, 0.22) * generate_smooth_noise(rng, SIDE, sample_log_uniform(rng, 25, 120))
    return planes * np.exp(shading)[..., None]


def blur(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma) if sigma > 0.3 else image


def generate_scene(rng, bank):
    """Return an 8-bit RGB image, and each pixel's outline probability."""
    base_color = np.array([rng.uniform(0.2, 0.7), rng.normal(0.03, 0.05), rng.normal(0, 0.03)])
    color_std = np.array(
        [sample_log_uniform(rng, 0.08, 0.3), *(sample_log_uniform(rng, 0.3, 2.2) * np.array([0.09, 0.055]))]
    )
    texture_strength = sample_log_uniform(rng, 0.7, 1.7)

    def create_surface():
        color = base_color + color_std * rng.normal(0, 1, 3)
        color[0] = np.clip(color[0], 0.05, 0.92)
        color[1:] *= min(1, color[0] * 2.5)
        return generate_surface(rng, bank, color, texture_strength * min(1, 0.3 + 2 * color[0]))

    image, outlines = create_surface(), np.zeros((SIDE, SIDE), np.float32)
    count = rng.choice([0, 1, 2, 3, 4, 5, 7], p=[0.08, 0.2, 0.24, 0.2, 0.13, 0.1, 0.05])
    out_of_focus = rng.integers(count + 1) if rng.random() < 0.3 else -1
    for index in range(count + 1):
        if index == out_of_focus:  # all that is behind; people do not outline a blur
            sigma = sample_log_uniform(rng, 1, 6)
            image, outlines = blur(image, sigma), outlines * np.interp(sigma, (1.5, 4.5), (1, 0))
        if index == count:
            break
        cover, paint = generate_shape(rng), create_surface()
        inside = (cover > 0.5).astype(np.float32)
        line = np.minimum(np.hypot(*np.gradient(blur(cover, 0.7))) / 0.38, 1)
        outlines = np.maximum(outlines * (1 - inside), line)
        if rng.random() < 0.35:  # fur and foliage fray an outline, which people draw smooth
            fray = choose_texture(rng, bank) * rng.uniform(0.1, 0.3)
            soft = blur(cover, rng.uniform(1, 3))
            cover = np.clip((soft - 0.5 + fray * 4 * soft * (1 - soft)) * rng.uniform(2, 6) + 0.5, 0, 1)
        if rng.random() < 0.45:  # a round thing is lit on one side, and darker towards its rim
            height = blur(cover, rng.uniform(2, 7))
            lit = np.tensordot(rng.normal(0, 3.5, 2), np.gradient(height), 1) + rng.uniform(-0.3, 1) * (
                height - 1
            )
            paint = paint * np.exp(lit).astype(np.float32)[..., None]
        if rng.random() < 0.3:  # and it shades what is behind it
            shadow = np.roll(blur(cover, rng.uniform(1.5, 5)), rng.integers(-5, 6, 2), (0, 1))
            image = image * (1 - rng.uniform(0.2, 0.7) * shadow)[..., None]
        image = image + (paint - image) * cover[..., None]
    if rng.random() < 0.25:  # the shadow of something out of sight
        image = (
            image * (1 - rng.uniform(0.1, 0.5) * blur(generate_shape(rng), rng.uniform(1.5, 7)))[..., None]
        )
    return simulate_camera(rng, image @ TO_RGB if rng.random() > 0.12 else image[..., [0, 0, 0]]), outlines


def simulate_camera(rng, light):
    image = blur(light.astype(np.float32), rng.uniform(0, 0.9))
    if rng.random() < 0.4:
        image = image + rng.uniform(0.3, 1.2) * (image - blur(image, 1.2))  # sharpened
    noise = rng.standard_normal((SIDE, SIDE, rng.choice([1, 3])), np.float32)
    image = image + noise * (
        sample_log_uniform(rng, 0.002, 0.02) if rng.random() < 0.92 else rng.uniform(0.02, 0.15)
    )
    levels = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
    if rng.random() < 0.3:
        return levels
    _, file = cv2.imencode(".jpg", levels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 98))])
    return cv2.imdecode(file, cv2.IMREAD_COLOR)[..., ::-1]
