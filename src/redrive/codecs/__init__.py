"""Turning bodies into values and back."""

from redrive.codecs.base import Codec, Decoder
from redrive.codecs.json import Json

__all__ = ["Codec", "Decoder", "Json"]
