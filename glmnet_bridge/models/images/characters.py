"""Generated images of noisy, distorted strings, to learn from and to teach with."""

import math
from typing import Any

import numpy as np

from glmnet_bridge._typing import Array
from glmnet_bridge.errors import check_count

_ALPHABET = "23456789ABCDEFGHJKLMNPQRSTUVWXYZ"  # without 0, O, 1 and I, which distortion confuses
_DRAWABLE = frozenset(map(chr, range(33, 127)))
_OVERSAMPLING = 2  # images are drawn this many times too large, and shrunk, to smooth their edges


def character_images(
    n: int, *, length: int = 4, alphabet: str = _ALPHABET, height: int = 24, seed: int = 0
) -> tuple[Array, Array]:
    """Draw random strings, distorted and noisy. Needs Pillow, which the `images` extra brings.

    Each character is turned, sheared, scaled and moved on its own. The string is then bent along
    a wave, crossed by two lines, given a random contrast and covered in Gaussian noise.

    Parameters
    ----------
    n : int
        The number of images.
    length : int
        The number of characters in each.
    alphabet : str
        Visible ASCII characters to draw from; by default digits and capitals but 0, O, 1 and I.
    height : int
        In pixels. The width is two thirds of this for each character, and one third more.
    seed : int

    Returns
    -------
    images : ndarray of uint8, of shape (n, height, width)
    labels : ndarray of str

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> images, labels = gb.character_images(5)
    >>> images.shape, len(labels[0])
    ((5, 24, 72), 4)
    """
    n = check_count("n", n, least=0)
    length = check_count("length", length)
    height = check_count("height", height, least=8, most=4_096)
    if not (isinstance(alphabet, str) and alphabet and set(alphabet) <= _DRAWABLE):
        raise ValueError(
            f"alphabet must be a string of visible ASCII characters; got {alphabet!r}."
        )
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    width = round(height * (2 * length + 1) / 3)
    glyphs = {character: _glyph(character, _OVERSAMPLING * height) for character in alphabet}
    characters = list(glyphs)
    images = np.empty((n, height, width), np.uint8)
    labels = np.empty(n, f"U{length}")
    for i in range(n):
        labels[i] = "".join(characters[k] for k in rng.integers(len(characters), size=length))
        ink = _draw([glyphs[character] for character in labels[i]], height, width, rng)
        paper = rng.uniform(170, 240)
        contrast = rng.uniform(110, 170)
        images[i] = np.clip(paper - contrast * ink + rng.normal(0, 15, ink.shape), 0, 255)
    return images, labels


def _glyph(character: str, side: int) -> Any:
    """Return one character as a square image."""
    from PIL import Image, ImageDraw, ImageFont

    glyph = Image.new("L", (side, side))
    font = ImageFont.load_default(0.8 * side)
    ImageDraw.Draw(glyph).text((side / 2, 0.78 * side), character, 255, font, anchor="ms")
    return glyph


def _draw(glyphs: list[Any], height: int, width: int, rng: np.random.Generator) -> Array:
    """Return how much ink, from 0 to 1, covers each pixel."""
    from PIL import Image, ImageDraw

    fine_height = _OVERSAMPLING * height
    fine_width = _OVERSAMPLING * width
    canvas = Image.new("L", (fine_width, fine_height))
    for position, glyph in enumerate(glyphs):
        warp = _random_warp(fine_height, rng)
        warped = glyph.transform(
            glyph.size, Image.Transform.AFFINE, warp, Image.Resampling.BILINEAR
        )
        right, down = rng.uniform(-0.1, 0.1, 2)
        canvas.paste(
            255,
            (round(fine_height * (2 * position / 3 + right)), round(fine_height * down)),
            warped,
        )
    # Two lines cross the string, from a random height on the left to one on the right.
    pen = ImageDraw.Draw(canvas)
    for left, right in rng.uniform(0, fine_height, (2, 2)):
        pen.line(
            [(0, left), (fine_width, right)],
            fill=int(rng.integers(128, 256)),
            width=max(fine_height // 24, 1),
        )
    # Bend the string along a sine wave, by moving each column of pixels up or down.
    columns = np.arange(fine_width)
    wave = (
        0.06
        * fine_height
        * np.sin(rng.uniform(2, 5) * columns / fine_height + rng.uniform(0, 2 * math.pi))
    )
    rows = np.clip(np.arange(fine_height)[:, None] + wave.round().astype(int), 0, fine_height - 1)
    bent = Image.fromarray(np.asarray(canvas)[rows, columns])
    return np.asarray(bent.reduce(_OVERSAMPLING)) / 255


def _random_warp(side: int, rng: np.random.Generator) -> list[float]:
    """Return the affine coefficients of a random rotation, shear and scaling about the centre."""
    angle = rng.uniform(-0.4, 0.4)
    shear = rng.uniform(-0.2, 0.2)
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    matrix = rotation @ [[1, shear], [0, 1]] / rng.uniform(0.8, 1.15, 2)
    shift = side / 2 * (1 - matrix.sum(axis=1))  # which keeps the centre in place
    return np.column_stack([matrix, shift]).ravel().tolist()
