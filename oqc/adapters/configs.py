"""What a model knows besides its weights: its label names and, in transformers, its config and its source."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import nn

from oqc.adapters.structure import children
from oqc.adapters.tasks import Task, tensors_of

# These belong to a task, and are loaded with it.
_OF_THE_TASK = re.compile(r"problem_type|vocab_size|\w+_token_id")
# These do not change the outputs in evaluation, or are among those above.
_NOT_ARCHITECTURE = re.compile(
    r"drop|(^|\.)(_|output_|tie_)|cache|return_dict|dtype|version|initializer|label|problem_type|token_id|vocab_size|"
    r"architectures|is_encoder_decoder|suppress|quantization|tokenizer|task_specific|finetuning|checkpointing"
)


def library_model(model: nn.Module) -> Any:
    """The outermost model of transformers in `model`, if any."""
    return next((part for part in model.modules() if hasattr(part, "config_class")), None)


def label_names(model: nn.Module) -> list[str] | None:
    """None stands for the `LABEL_0` and so on that transformers makes up."""
    if (part := library_model(model)) is None:
        return getattr(model, "label_names", None)
    names = [name for _, name in sorted((int(key), name) for key, name in (part.config.id2label or {}).items())]
    return None if names == _made_up(len(names)) else names


def _made_up(count: int) -> list[str]:
    return [f"LABEL_{number}" for number in range(count)]


def keep_labels_apart(task: Task, model: nn.Module) -> None:
    """transformers sets `problem_type` in the first step of training, and users may set label names later."""
    if (part := library_model(model)) and part.base_model is not part:
        for key in ("id2label", "label2id", "problem_type"):
            value = getattr(part.config, key, None)
            task.set(part.config, key, dict(value) if isinstance(value, dict) else value)


def set_labels(task: Task, model: nn.Module, names: Sequence[str] | None, count: int | None) -> None:
    """Give a task its label names, and the number of its outputs. Either may be unknown."""
    for module in model.modules():
        for key in ("num_labels", "num_classes"):
            if count is not None and vars(module).get(key) not in (None, 0, count):
                task.set(module, key, count)
    if (part := library_model(model)) is None:
        task.set(model, "label_names", names and list(names))
    elif count is not None:
        numbered = dict(enumerate(names or _made_up(count)))
        task.set(part.config, "id2label", numbered)
        if count > 1 and getattr(part.config, "problem_type", None) == "regression" and names:
            task.set(part.config, "problem_type", None)
        task.set(part.config, "label2id", {name: number for number, name in numbered.items()})


def describe_model(model: nn.Module) -> dict[str, Any]:
    """The facts to save with a task, as values for JSON."""
    facts: dict[str, Any] = {"labels": (names := label_names(model)), "outputs": getattr(model, "num_classes", None)}
    if part := library_model(model):
        config = part.config
        facts["outputs"] = config.num_labels
        facts["class"] = type(part).__name__ if type(part).__module__.startswith("transformers.") else None
        facts["settings"], facts["generation"] = map(_of_the_task, (config, getattr(part, "generation_config", None)))
        facts["architecture"] = dict(_architecture(config.to_dict()))
    else:
        pooling = {"global_pool": pool} if isinstance(pool := getattr(model, "global_pool", None), str) else {}
        facts["architecture"] = {"the activations": sorted(set(_activations(model)))} | pooling
    return facts | {"outputs": len(names)} if names else facts


def _activations(module: nn.Module) -> Iterator[str]:
    if type(module).__module__ in ("torch.nn.modules.activation", "timm.layers.activations"):
        yield type(module).__name__
    for child in children(module).values():
        yield from _activations(child)


def _of_the_task(config: Any) -> dict[str, Any]:
    return {key: value for key, value in config.to_dict().items() if _OF_THE_TASK.fullmatch(key)} if config else {}


def _architecture(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if not _NOT_ARCHITECTURE.search(path := f"{prefix}{key}"):
            if isinstance(value, Mapping):
                yield from _architecture(value, f"{path}.")
            else:
                yield path, json.loads(json.dumps(value, default=str))  # as it will be read


def set_settings(task: Task, model: nn.Module, facts: Mapping[str, Any]) -> None:
    """Give a task the special tokens, the vocabulary size and the kind of loss that it was saved with."""
    if part := library_model(model):
        for config, kind in ((part.config, "settings"), (getattr(part, "generation_config", None), "generation")):
            for key, value in facts.get(kind, {}).items():
                if config and value is not None and value != getattr(config, key, None):
                    task.set(config, key, value)


def resized_embeddings(model: nn.Module) -> set[str]:
    """The embeddings that may have gained random rows since they were loaded. Only their source's config can tell."""
    resized, parts = set(), list[Any](model.modules())
    for part in (part for part in parts if hasattr(part, "config_class") and part.name_or_path):
        if (size := getattr(part.config.get_text_config(), "vocab_size", None)) and size != _source_vocabulary(part):
            embeddings = (each for each in part.modules() if isinstance(each, nn.Embedding))
            resized |= {each.weight for each in embeddings if each.num_embeddings == size}
            resized |= {buffer for buffer in part.buffers(recurse=False) if size in buffer.shape}  # as BART's bias
    return {name for name, tensor in tensors_of(model).items() if tensor in resized}


def _source_vocabulary(part: Any) -> int | None:
    revision = getattr(part.config, "_commit_hash", None)
    try:
        config = type(part.config).from_pretrained(part.name_or_path, revision=revision, local_files_only=True)
    except (OSError, ValueError):
        return None
    return getattr(config.get_text_config(), "vocab_size", None)
