"""Saved models: safetensors, with everything but the weights as JSON in the header.

The header has ``format`` ("mistlib.AVDA"), ``format_version``, ``model`` (the JSON) and ``sha256``
(of the JSON and the tensors). A change to what a stored field means needs a new version and a
migration in :func:`load`.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from mistlib import __version__
from mistlib._device import resolve_device
from mistlib._files import write_atomically
from mistlib.avda._images import Images
from mistlib.avda._networks import build
from mistlib.avda._random import Stream
from mistlib.avda._recipe import Recipe
from mistlib.avda._tables import Table

if TYPE_CHECKING:
    from mistlib.avda._estimator import AVDA

FORMAT, VERSION = "mistlib.AVDA", 1
_CODE = ("encoder", "decoders", "augment")


def save(estimator: "AVDA", path: str | os.PathLike[str]) -> None:
    params = estimator.get_params(deep=False)
    own = [name for name in _CODE if not isinstance(params[name], bool | np.bool_ | None)]
    params = {name: value for name, value in params.items() if name not in (*own, "device")}
    if isinstance(params["random_state"], np.random.RandomState):
        params["random_state"] = None
    if params["unlabeled"] is pd.NA:
        params["unlabeled"] = np.nan
    terms = estimator.history_.drop(columns=["step", "phase"], errors="ignore")
    description = {
        "mistlib": __version__,
        "params": params,
        "own": own,
        "settings": estimator.settings_,
        "classes": estimator.classes_.tolist(),
        "kind": "images" if isinstance(estimator._domains[0], Images) else "table",
        "domains": [asdict(domain) for domain in estimator._domains],
        "terms": list(terms.columns),
    }
    text = json.dumps(description, default=lambda value: value.tolist())
    tensors = {f"model.{name}": t for name, t in estimator._model.state_dict().items()}
    tensors["history"] = torch.tensor(terms.to_numpy(np.float32).copy())
    tensors = {k: t.cpu().clone(memory_format=torch.contiguous_format) for k, t in tensors.items()}
    header = {"format": FORMAT, "format_version": str(VERSION), "model": text}
    write_atomically(
        path, safetensors.torch.save(tensors, header | {"sha256": _hash(text, tensors)})
    )


def load(estimator: "AVDA", path: str | os.PathLike[str]) -> None:
    """Fill an estimator that holds only the device and the user's own code."""
    device = resolve_device(estimator.device)
    stored, tensors = _read(Path(path))
    for name in ("encoder", "decoders"):
        if name in stored["own"] and getattr(estimator, name) is None:
            raise ValueError(
                f"{path} was fitted with your own {name}, and a file holds no code; "
                f"pass the same design again, as AVDA.load(path, {name}=...)"
            )
    for values in (stored["params"], stored["settings"]):
        values["alpha"] = tuple(a) if isinstance(a := values["alpha"], list) else a
    given = {name: code for name in _CODE if (code := getattr(estimator, name)) is not None}
    estimator.set_params(**stored["params"] | given)
    recipe, classes = Recipe(**stored["settings"]), np.array(stored["classes"])
    domains = [(Images if stored["kind"] == "images" else Table)(**d) for d in stored["domains"]]
    with Stream(0, torch.device("cpu")):
        model = build(domains[0].shape, len(classes), recipe, estimator.encoder, estimator.decoders)
    history = pd.DataFrame(tensors.pop("history").double().numpy(), columns=stored["terms"])
    history.insert(0, "step", np.arange(1, len(history) + 1))
    history.insert(1, "phase", np.where(history.step > recipe.pretrain_steps, "adapt", "pretrain"))
    try:
        model.load_state_dict({name.removeprefix("model."): t for name, t in tensors.items()})
    except RuntimeError as error:
        raise ValueError(f"the weights in {path} do not fit the modules given: {error}") from None
    estimator._adopt(model.to(device), domains, classes, vars(recipe), history)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with open(path, "rb") as file:
        start = file.read(9)
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except SafetensorError as error:
        if start[8:] == b"{" or len(start) < 9:
            raise ValueError(f"{path} is cut short or damaged: {error}") from None
        raise ValueError(f"{path} is not a saved AVDA model: it is no safetensors file") from None
    if header.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved AVDA model: something else wrote these tensors")
    version = header.get("format_version", "")
    if version.isdecimal() and int(version) > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this mistlib reads "
            f"({VERSION}); upgrade mistlib"
        )
    if header.get("sha256") != _hash(header.get("model", ""), tensors):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    return json.loads(header["model"]), tensors


def _hash(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].numpy().tobytes())
    return digest.hexdigest()
