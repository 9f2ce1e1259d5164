"""Noise-free images whose fine detail resembles noise."""

import numpy as np
from noise.simulated import generate_correlated_noise
from PIL import Image, ImageDraw, ImageFont
from skimage import data


def render_text(font_size, rng):
    page = Image.new("L", (256, 256), 255)
    for top in range(0, 256, font_size + 1):
        line = "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz   "), 80))
        ImageDraw.Draw(page).text((0, top), line, fill=0, font=ImageFont.load_default(font_size))
    return np.array(page)


def render_lines(rng):
    page = Image.new("L", (256, 256), 255)
    for endpoints in rng.integers(0, 256, (150, 4)).tolist():
        ImageDraw.Draw(page).line(endpoints, fill=0)
    return np.array(page)


Y, X = np.mgrid[:256, :256]
CLEAN_IMAGES = {
    **{
        name: lambda rng, name=name: getattr(data, name)()
        for name in ("grass", "gravel", "brick", "text", "page", "camera", "coins", "moon")
    },
    "lawn": lambda rng: data.camera()[-192:, -256:],
    "lawn and tripod": lambda rng: data.camera()[256:, 256:],
    "stained tissue": lambda rng: data.immunohistochemistry()[64:-64, 64:-64].mean(axis=2),
    "small text": lambda rng: render_text(9, rng),
    "large text": lambda rng: render_text(20, rng),
    "random lines": render_lines,
    "checkerboard": lambda rng: 200 * ((Y // 3 + X // 3) % 2),
    "zone plate": lambda rng: 100 * np.cos((Y**2 + X**2) / 200),
    "random field": lambda rng: 30 * generate_correlated_noise(rng, (256, 256), 2),
    "dense spots": lambda rng: 30 * generate_correlated_noise(rng, (256, 256), 1.5).clip(1),
}
