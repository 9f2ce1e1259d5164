"""The JSON format of a noise model, which round-trips exactly."""

import json
from collections.abc import Mapping, Sequence
from enum import StrEnum
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.atomic import write_atomically
from ..core.errors import InputError

if TYPE_CHECKING:
    from .model import ChannelNoise

FORMAT, VERSION = "napari-restore noise model", 1
_MAX_FILE_BYTES = 2**26  # a channel takes a few kB, so a larger file is not a noise model


class NoiseSource(StrEnum):
    """The origin of a channel's noise model. The values are stored in files."""

    GIVEN = "given"
    REPEATS = "repeats"
    SINGLE_IMAGE = "one image"
    TEXTURED_IMAGE = "one image whose detail may hide some"


def encode_channels(channels: Sequence[ChannelNoise]) -> dict[str, Any]:
    """Return the JSON document for `channels`."""
    return {"format": FORMAT, "version": VERSION, "channels": list(map(_encode_channel, channels))}


def decode_channels(stored: Any, name: str) -> list[dict[str, Any]]:
    """Return the `ChannelNoise` arguments of each channel. `name` identifies `stored` in errors."""
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise InputError(f"{name} is not a noise model. Use a file written by NoiseModel.save.")
    try:
        if stored["version"] <= VERSION:
            if not stored["channels"]:
                raise ValueError("channels is empty")
            return [_decode_channel(channel) for channel in stored["channels"]]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"key {error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{name} is corrupt: {cause}. Estimate the noise again.") from error
    raise InputError(f"{name} has the newer format {stored['version']}. Upgrade napari-restore to read it.")


def write_json(path: Path, stored: dict[str, Any], overwrite: bool) -> None:
    with write_atomically([path], overwrite) as (temporary_path,):
        temporary_path.write_text(json.dumps(stored) + "\n", "utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.stat().st_size <= _MAX_FILE_BYTES else None
    except OSError as error:
        raise InputError(f"Cannot read noise model {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON. Use a file written by NoiseModel.save.") from error


def _encode_channel(channel: ChannelNoise) -> dict[str, Any]:
    arrays = {
        "levels": channel.levels,
        "variances": channel.variances,
        "correlation": channel.correlation,
        "position": channel.position,
        "points": channel.points,
    }
    # Conversion through str gives a float32 the shortest decimal that round-trips.
    lists = {key: np.asarray(array).astype(str).astype(float).tolist() for key, array in arrays.items()}
    return lists | {"typical": channel.typical, "source": str(channel.source)}


def _decode_channel(stored: Mapping[str, Any]) -> dict[str, Any]:
    levels, variances, points = (np.array(stored[key], float) for key in ("levels", "variances", "points"))
    with np.errstate(over="ignore"):
        correlation, position = (np.array(stored[key], np.float32) for key in ("correlation", "position"))
    typical = None if stored["typical"] is None else float(stored["typical"])
    if not all(np.isfinite(array).all() for array in (levels, variances, points, correlation, position)):
        raise ValueError("a value is not finite")
    if levels.ndim != 1 or len(levels) < 2 or (np.diff(levels) < 0).any():
        raise ValueError("levels must be at least 2 increasing numbers")
    if variances.shape != levels.shape or (variances < 0).any() or not 0 <= (typical or 0) < inf:
        raise ValueError("variances must match levels in length, and variances and typical be non-negative")
    if correlation.ndim != 3 or correlation.size % 2 == 0 or correlation.flat[correlation.size // 2] != 1:
        raise ValueError("correlation must have 3 odd lengths and 1 at its center")
    if position.ndim != 3 or not position.size or (position <= 0).any():
        raise ValueError("position must be a 3-D array of positive factors")
    if stored["source"] not in NoiseSource:
        raise ValueError(f"source must be one of {list(map(str, NoiseSource))}, got {stored['source']!r}")
    return {
        "levels": levels,
        "variances": variances,
        "correlation": correlation,
        "position": position,
        "points": points.reshape(-1, 2),
        "typical": typical,
        "source": NoiseSource(stored["source"]),
    }
