"""Class-independent object regions (ranked masks and boxes) for large image corpora."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that reading a store imports neither Dask nor ONNX Runtime.
_HOMES = {
    "Proposals": "regions.proposals",
    "RegionmillError": "errors",
    "evaluate": "pipeline.evaluate",
    "propose": "proposer",
    "ProposalDataset": "pipeline.loader.dataset",
    "ProposalStream": "pipeline.loader.stream",
    "CenterCrop": "pipeline.loader.views",
    "RandomResizedCrop": "pipeline.loader.views",
    "Resize": "pipeline.loader.views",
    "Window": "pipeline.loader.views",
    "collate": "pipeline.loader.batches",
    "to_torchvision": "pipeline.loader.batches",
    "export": "pipeline.export",
    "Store": "storage.store.reader",
    "graph": "pipeline.graph",
    "open": "storage.store.reader",
    "run": "pipeline.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
