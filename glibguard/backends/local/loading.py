"""Loading a generator and its tokenizer by name."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import transformers

from glibguard.backends.local.vision import CROSS_ATTENTION
from glibguard.errors import InputError
from glibguard.models.hardware import best_device, has_bfloat16
from glibguard.models.loading import loading
from glibguard.models.onednn import allow_packing
from glibguard.turn.images import require_pillow

#: These say which files to read, so the config and the tokenizer need them too.
_FILE_OPTIONS = (
    "cache_dir",
    "code_revision",
    "force_download",
    "gguf_file",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)
_SPREADING = ("auto", "balanced", "balanced_low_0", "sequential")


def load_generator(name: str, *, device: str | None = None, dtype: Any = None, **options: Any) -> tuple[Any, Any]:
    """A model, read straight onto its devices, and its tokenizer. `options` are those of transformers' loader."""
    device_map = options.pop("device_map", None)
    if device is not None and device_map is not None:
        raise InputError("device and device_map both say where the model goes. Give one of them.")
    files = {key: options[key] for key in _FILE_OPTIONS if key in options}
    with loading("model", name):
        # Tensor parallelism places the weights itself.
        if "tp_plan" not in options:
            options["device_map"] = torch.device(device or best_device()) if device_map is None else device_map
        config = options.get("config") or transformers.AutoConfig.from_pretrained(name, **files)
        dtype = dtype or options.pop("torch_dtype", None)
        dtype = dtype or default_dtype(options.get("device_map", "auto"), getattr(config, "dtype", None))
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **files)
        try:
            model = _auto_class(config).from_pretrained(name, dtype=dtype, **options)
        except TypeError as error:
            if unknown := [key for key in options if repr(key) in str(error)]:
                raise InputError(f"Neither the guard nor the model has a setting {unknown[0]!r}. Remove it.") from error
            raise
        if tokenizer.chat_template is None and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            # Some keep their template with the processor, whose own class may need torchvision.
            tokenizer.chat_template = transformers.ProcessorMixin.get_processor_dict(name, **files)[0].get(
                "chat_template"
            )
        allow_packing(model)
        return model, tokenizer


def processor_loader(
    model: Any, name: str, image_options: Mapping[str, Any] | None, options: Mapping[str, Any]
) -> Callable[[], Any] | None:
    """What loads the processor of a model that reads images. `options` are those that the model was loaded with."""
    if "image" not in getattr(model, "input_modalities", ()):
        if image_options:
            raise InputError(f"{name} reads no images, so it has no use for image options. Leave them out.")
        return None
    files = {key: options[key] for key in _FILE_OPTIONS if key in options}
    return partial(_load_processor, name, type(model.config), dict(image_options or {}), files)


def _load_processor(name: str, config_class: Any, image_options: Mapping[str, Any], files: Mapping[str, Any]) -> Any:
    require_pillow()
    with loading("image processor", name):
        kind: Any = transformers.PROCESSOR_MAPPING.get(config_class, None)
        if kind is not None and "video_processor" in kind.get_attributes():
            # Its video processor needs torchvision, and images do not.
            parts = [part for part in kind.get_attributes() if part != "video_processor"]
            without_video: Any = type(kind.__name__, (kind,), {"get_attributes": classmethod(lambda _: parts)})
            processor = without_video.from_pretrained(name, video_processor=None, **files)
        else:
            processor = transformers.AutoProcessor.from_pretrained(name, **files)
        images = processor.image_processor
        if unknown := [key for key in image_options if not hasattr(images, key)]:
            raise InputError(
                f"{type(images).__name__} has no setting {unknown[0]!r}. Remove it from the image options."
            )
        if image_options:
            processor.image_processor = type(images).from_dict({**images.to_dict(), **image_options})
        return processor


def default_dtype(device_map: Any, stored: Any = None) -> torch.dtype:
    """Half precision on an accelerator. On a CPU it is float32, unless bfloat16 is both fast and what is `stored`."""
    places = device_map.values() if isinstance(device_map, Mapping) else [device_map]
    kinds = {torch.device(best_device() if place in _SPREADING else place).type for place in places if place != "disk"}
    if kinds <= {"cpu"}:
        return torch.bfloat16 if stored == torch.bfloat16 and has_bfloat16("cpu") else torch.float32
    return torch.float16 if "cuda" in kinds and not has_bfloat16("cuda") else torch.bfloat16


def _reads_images_once(config: Any) -> bool:
    """Whether it has a vision tower that the guard can use, which its class for text alone would leave out."""
    kind = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(type(config), None)
    if kind is None or getattr(config, "vision_config", None) is None:
        return False
    return inspect.signature(kind.forward).parameters.keys().isdisjoint(CROSS_ATTENTION)


def _auto_class(config: Any) -> Any:
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    for_text = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    for_images = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or (
        "AutoModelForImageTextToText" in getattr(config, "auto_map", ())
    )
    if for_images and (not for_text or _reads_images_once(config)):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM
