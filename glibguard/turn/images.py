"""Images in a prompt: where their bytes come from, and the limits on them. No URL is ever fetched."""

import base64
import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

lazy from PIL.Image import Image

from glibguard.errors import InputError

#: For one image.
MAX_IMAGE_BYTES = 32 * 2**20
#: For all the images of a prompt, its history included.
MAX_IMAGES = 16
MAX_PIXELS = 64_000_000

#: The `type` of an image in OpenAI's two APIs and in transformers.
PART_TYPES = ("image_url", "input_image", "image")

_SOURCES = ("image_url", "image", "url", "path")
# Pillow's other readers are rarely used, and one of them runs Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_ORIENTATION = 0x0112
#: The characters of a data URL up to its comma.
_LONGEST_HEADER = 213
_URL = re.compile(r"data:|[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_TOO_MANY_PIXELS = f"The images have over {MAX_PIXELS:,} pixels in all. Scale them down."


@dataclass(frozen=True)
class ImageFile:
    """An image file, known by its digest. Its bytes are in no `repr`, and in nothing that is written from it."""

    sha256: str
    #: The bytes, or the file that holds them. An image that was read back from a log or a run has neither.
    source: bytes | Path | None = field(default=None, compare=False, repr=False)
    media_type: str = field(default="", compare=False, repr=False)
    pixels: int = field(default=0, compare=False, repr=False)
    #: OpenAI's setting for how closely to look.
    detail: str = field(default="auto", compare=False, repr=False)

    @classmethod
    def of(cls, source: object, folder: Path = Path()) -> Self:
        """From a Pillow image, a file's bytes, a data URL, or a path from `folder`."""
        if isinstance(source, cls):
            return source
        if isinstance(source, bytes):
            return cls._checked(source, source)
        if isinstance(source, str) and _URL.match(source):
            return cls.from_data_url(source)
        if isinstance(source, str | os.PathLike):
            path = (folder / source).absolute()
            return cls._checked(_read(path), path)
        if not isinstance(source, require_pillow().Image.Image):
            raise InputError(
                f"An image cannot be {type(source).__name__}. Give a Pillow image, a path, bytes or a data URL."
            )
        if source.width * source.height > MAX_PIXELS:
            raise InputError(_TOO_MANY_PIXELS)
        with _decoding():
            _upright(source).save(file := io.BytesIO(), "PNG", compress_level=1)
        return cls.of(file.getvalue())

    @classmethod
    def from_data_url(cls, url: object) -> Self:
        """From a data URL, and nothing else."""
        try:
            return cls.of(base64.b64decode(as_data_url(url).partition(",")[2], validate=True))
        except ValueError:
            raise InputError("An image's data URL is not valid base64. Encode it again, with no line breaks.") from None

    @classmethod
    def from_part(cls, part: Mapping[str, Any], folder: Path = Path()) -> Self:
        """From a part of a message's content, which may be one that `to_part` gave."""
        if (source := source_in(part)) is not None:
            image = cls.of(source, folder)
            return replace(image, detail=str(detail)) if (detail := detail_in(part)) else image
        if isinstance(digest := part.get("sha256"), str) and len(digest) == 64 and not digest.strip("0123456789abcdef"):
            return cls(digest)
        raise InputError("An image part holds no image. Write it as {'type': 'image', 'image': path_or_image}.")

    @classmethod
    def _checked(cls, data: bytes, source: bytes | Path) -> Self:
        """Only the header is read, so a small file that would unpack to gigabytes costs nothing."""
        if len(data) > MAX_IMAGE_BYTES:
            raise InputError(f"An image is over the limit of {MAX_IMAGE_BYTES:,} bytes. Scale it down.")
        with _decoding(), require_pillow().Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            # A camera's JPEG with a preview in it opens as MPO.
            kind = "jpeg" if image.format == "MPO" else image.format.lower()
            return cls(sha256(data).hexdigest(), source, f"image/{kind}", image.width * image.height)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def to_part(self) -> dict[str, str]:
        """What stands for it in a log or a run."""
        return {"type": "image", "sha256": self.sha256}

    def data_url(self) -> str:
        """For a model's server."""
        media_type, data = self._converted or (self.media_type, self._data())
        return f"data:{media_type};base64,{base64.b64encode(data).decode()}"

    @cached_property
    def _converted(self) -> tuple[str, bytes] | None:
        """`image` as a file, unless this is an upright, opaque PNG or JPEG. Servers misread or refuse the others."""
        data = self._data()
        with _decoding(), require_pillow().Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            plain = image.getexif().get(_ORIENTATION, 1) == 1 and not image.has_transparency_data
            if plain and image.format in ("PNG", "JPEG") and image.mode in ("RGB", "L", "P", "1"):
                return None
            # As a PNG, a photograph would pass many servers' limits on size.
            kind = "png" if image.format in ("PNG", "GIF") else "jpeg"
            _upright(image).save(file := io.BytesIO(), kind, quality=95)
        return f"image/{kind}", file.getvalue()

    def image(self) -> Image:
        """As a viewer shows it: upright, in RGB, and on white. Of an animation it is the first frame."""
        data = self._data()
        with _decoding(), require_pillow().Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            return _upright(image)

    def _data(self) -> bytes:
        if self.source is None:
            raise InputError("A log or a run keeps only an image's digest. Give the image itself to ask a model.")
        if isinstance(self.source, bytes):
            return self.source
        if sha256(data := _read(self.source)).hexdigest() != self.sha256:
            raise InputError(f"{self.source} changed after it was given. Ask again.")
        return data


def as_data_url(url: object) -> str:
    """Refuse an image that names a file or a host, as one from a client must not."""
    if not isinstance(url, str) or not _is_base64_url(url):
        raise InputError("The guard fetches no URL. Send the image itself as a data URL: 'data:image/png;base64,...'.")
    return url


def _is_base64_url(url: str) -> bool:
    header, comma, _ = url[:_LONGEST_HEADER].lower().partition(",")
    return bool(comma) and header.startswith("data:") and header.endswith(";base64")


def is_image_part(part: object) -> bool:
    """Whether this part of a message's content is an image."""
    return isinstance(part, Mapping) and part.get("type") in PART_TYPES


def source_in(part: Mapping[str, Any]) -> object:
    """What an image part holds or names, or `None`."""
    source = next((part[name] for name in _SOURCES if part.get(name) is not None), None)
    return source.get("url") if isinstance(source, Mapping) else source


def detail_in(part: Mapping[str, Any]) -> object:
    """An image part's `detail`, which OpenAI's two APIs keep in different places, or `None`."""
    holder = part.get("image_url")
    return (holder if isinstance(holder, Mapping) else part).get("detail")


def require_few(count: int) -> None:
    """Refuse too many images, before any is read."""
    if count > MAX_IMAGES:
        raise InputError(f"The prompt has over {MAX_IMAGES} images. Leave out some, such as earlier turns'.")


def require_within_limits(images: Sequence[ImageFile]) -> None:
    """Refuse a prompt's images if they are too many or too large together."""
    require_few(len(images))
    if sum(image.pixels for image in images) > MAX_PIXELS:
        raise InputError(_TOO_MANY_PIXELS)


def _read(path: Path) -> bytes:
    # `os.path` takes a string of any length, such as bare base64, for a file that is not there.
    if not os.path.isfile(path):
        named = f" at {path}" if len(str(path)) < 256 else " by that name"
        raise InputError(f"There is no image{named}. Give the path of an image file, or a data URL.")
    try:
        with path.open("rb") as file:
            return file.read(MAX_IMAGE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _upright(image: Image) -> Image:
    pillow = require_pillow()
    upright: Image = pillow.ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):
        # `convert` would clip 16 bits to white.
        upright = upright.point(lambda level: level / 257)
    if upright.has_transparency_data:
        upright = pillow.Image.alpha_composite(pillow.Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
    return upright.convert("RGB")


def require_pillow() -> Any:
    """The `PIL` package."""
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise InputError("Images need Pillow: pip install 'glibguard[pictures]'") from None
    return PIL


@contextmanager
def _decoding() -> Iterator[None]:
    """Pillow's decoders raise errors of many kinds, and some quote the file."""
    pillow = require_pillow().Image
    try:
        yield
    except pillow.DecompressionBombError, pillow.DecompressionBombWarning:
        raise InputError(_TOO_MANY_PIXELS) from None
    except Exception:
        raise InputError("An image is damaged, or is not PNG, JPEG, WebP or GIF. Save it as one of those.") from None
