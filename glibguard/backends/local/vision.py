"""Images for a local model: its processor turns them into tensors, which only a prompt's first pass is given."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from glibguard.backends.local.model_call import CACHE_NAMES, accepts, input_device, learns_prompt, unwrap
from glibguard.errors import InputError
from glibguard.turn.images import ImageFile

#: These have an entry for each token, and say which tokens are an image's.
TOKEN_TYPES = ("token_type_ids", "mm_token_type_ids")
#: Tensors that a text-only `generate` call may hold.
TEXT_INPUTS = frozenset(
    ("inputs", "input_ids", "inputs_embeds", "decoder_input_ids", "negative_prompt_ids", "eos_token_id", "pad_token_id")
) | {
    "attention_mask",
    "decoder_attention_mask",
    "negative_prompt_attention_mask",
    "position_ids",
    "cache_position",
    *TOKEN_TYPES,
}
#: A model that takes one of these looks at its images again for every token.
CROSS_ATTENTION = ("cross_attention_mask", "image_attention_mask")

_NOT_IMAGES = frozenset((*TEXT_INPUTS, *CACHE_NAMES, "encoder_outputs"))
_PIXELS = ("pixel_values", "image_patches", "mm_encoder_outputs")


@dataclass(frozen=True)
class ImageInputs:
    """What the first pass over some prompts needs besides their ids and their mask."""

    tensors: Mapping[str, Any] = field(repr=False)
    #: [..., prompts, length]. `None` leaves it to the model to say.
    positions: Tensor | None = field(default=None, repr=False)
    #: How many rows in a row hold each prompt, as in beam search.
    copies: int = 1

    @classmethod
    def of_call(cls, arguments: Mapping[str, Any], width: int, copies: int = 1) -> Self | None:
        """From the arguments of `generate` or of its loop, whose prompts are `width` long. `None` if they are text."""
        if not (tensors := media_inputs(arguments)):
            return None
        types = {name: arguments[name][:, :width] for name in TOKEN_TYPES if arguments.get(name) is not None}
        positions = arguments.get("position_ids")
        return cls(tensors | types, None if positions is None else positions[..., :width], copies)

    @classmethod
    def of_prompts(cls, prompts: Sequence[Mapping[str, Tensor]], width: int) -> Self | None:
        """From each prompt's own tensors, for a batch that is padded on the left. `None` if they are all text."""
        tensors = {}
        for name in dict.fromkeys(name for own in prompts for name in own):
            if name in TOKEN_TYPES:
                rows = [own.get(name, torch.zeros(1, 0, dtype=torch.long)) for own in prompts]
                tensors[name] = torch.cat([torch.nn.functional.pad(row, (width - row.shape[1], 0)) for row in rows])
            else:
                tensors[name] = _stacked([own[name] for own in prompts if name in own])
        return cls(tensors) if tensors else None

    def for_pass(self, model: Any, ids: Tensor, mask: Tensor) -> dict[str, Any]:
        """The inputs of the first pass of an `inference_view`, which is where a model leaves its position offsets."""
        device = input_device(model)
        inputs = {name: _placed(value, device, model.dtype) for name, value in self.tensors.items()}
        inputs |= {"input_ids": ids, "attention_mask": mask}
        if self.positions is not None:
            return inputs | {"position_ids": self.positions}
        # Some families give an image's tokens a row and a column. Only this, which `generate` calls, knows them all.
        return inputs | {"position_ids": unwrap(model)._prepare_position_ids_for_generation(ids, dict(inputs))}


def media_inputs(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The inputs among the arguments of `generate` that a pass over the text alone would leave out."""
    return {
        name: value
        for name, value in arguments.items()
        if name not in _NOT_IMAGES and (next(_tensors(value), None) is not None or (name == "image_sizes" and value))
    }


def why_unsupported(model: Any, inputs: Mapping[str, Any]) -> str | None:
    """Why the guard cannot go on from a prompt that has these inputs, if it cannot."""
    if not any(name.startswith(_PIXELS) for name in inputs):
        return f"The guard checks text and images, and cannot draw samples for {next(iter(inputs))}."
    kind = type(unwrap(model)).__name__
    if unread := [name for name in inputs if name not in TOKEN_TYPES and not accepts(model, name)]:
        return f"{kind} takes no {unread[0]}, so it would not see the image. Load it as an image-text-to-text model."
    again = model.config.is_encoder_decoder or any(accepts(model, name) for name in CROSS_ATTENTION)
    if again or learns_prompt(model) or not hasattr(unwrap(model), "_prepare_position_ids_for_generation"):
        return f"The guard needs a model that reads an image once, as tokens of its prompt, and {kind} does not."
    return None


def digest_of(inputs: Mapping[str, Any]) -> ImageFile:
    """What stands for the images in the tensors of a `generate` call."""
    digest = hashlib.sha256()
    for tensor in _tensors([inputs[name] for name in sorted(inputs)]):
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return ImageFile(digest.hexdigest())


class Vision:
    """A model's processor, which `load` gives when the first image comes. So text needs nothing that images do."""

    def __init__(self, model: Any, load: Callable[[], Any]) -> None:
        self._model, self._load = model, load

    @cached_property
    def processor(self) -> Any:
        """The transformers processor."""
        return self._load()

    def process(self, text: str, images: Sequence[ImageFile]) -> tuple[list[int], dict[str, Tensor]]:
        """The ids of a rendered prompt, with each image's placeholder expanded, and the images' tensors."""
        processor, pixels = self.processor, [image.image() for image in images]
        try:
            inputs = dict(processor(text=[text], images=[pixels], add_special_tokens=False, return_tensors="pt"))
        except Exception as error:
            # Its message may quote the prompt or the pixels.
            raise InputError(
                f"The model's processor refused the images ({type(error).__name__}). They may be too small or too "
                "narrow for it, or its chat template may not show them in these messages."
            ) from None
        ids = inputs.pop("input_ids")[0].tolist()
        inputs.pop("attention_mask", None)
        if why := why_unsupported(self._model, inputs):
            raise InputError(why)
        return ids, {name: _placed(value, torch.device("cpu"), self._model.dtype) for name, value in inputs.items()}


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)


def _placed(value: Any, device: torch.device, dtype: torch.dtype) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.to(device, dtype if value.is_floating_point() else value.dtype)


def _stacked(tensors: Sequence[Tensor]) -> Tensor:
    """One after another, with zeros where one has fewer tiles or pixels than the rest, as processors pad a batch."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
    stacked, start = tensors[0].new_zeros(sum(map(len, tensors)), *shape), 0
    for tensor in tensors:
        stacked[(slice(start, start := start + len(tensor)), *map(slice, tensor.shape[1:]))] = tensor
    return stacked
