"""Draws samples/chart.png: steps, a ramp, shapes, colors of one brightness, fine lines and text."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

ZOOM = 4  # supersampling, for antialiased outlines


def draw_chart() -> Image.Image:
    chart = Image.new("RGB", (640 * ZOOM, 480 * ZOOM), (235, 235, 235))
    pen = ImageDraw.Draw(chart)

    def scale_coordinates(*coordinates: int) -> list[int]:
        return [ZOOM * coordinate for coordinate in coordinates]

    for step in range(6):
        pen.rectangle(scale_coordinates(32 + 96 * step, 32, 128 + 96 * step, 96), fill=(40 * step,) * 3)
    for x in range(576):
        pen.rectangle(scale_coordinates(32 + x, 112, 33 + x, 160), fill=(x * 200 // 575,) * 3)

    pen.rectangle(scale_coordinates(32, 192, 152, 312), fill="black")
    pen.ellipse(scale_coordinates(184, 192, 304, 312), fill=(30, 80, 200))
    pen.polygon(scale_coordinates(336, 312, 396, 192, 456, 312), fill=(240, 170, 0))
    # The same gray: only a filter that uses color finds the disc.
    pen.rectangle(scale_coordinates(488, 192, 608, 312), fill=(220, 70, 70))
    pen.ellipse(scale_coordinates(512, 216, 584, 288), fill=(46, 160, 64))

    x = 32
    for width in (16, 12, 8, 6, 4, 3, 2, 2):
        pen.rectangle(scale_coordinates(x, 344, x + width, 448), fill="black")
        x += 2 * width + 6
    pen.text(scale_coordinates(224, 340), "Convolution", fill="black", font=ImageFont.load_default(68 * ZOOM))
    pen.text(
        scale_coordinates(228, 422),
        "1 2 1   0 0 0   -1 -2 -1",
        fill="black",
        font=ImageFont.load_default(24 * ZOOM),
    )
    return chart.reduce(ZOOM)


if __name__ == "__main__":
    draw_chart().save(Path(__file__).parents[1] / "samples" / "chart.png", optimize=True)
