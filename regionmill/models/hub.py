"""Pre-trained weights from the Hugging Face hub."""

from pathlib import Path

from regionmill.errors import RegionmillError

WEIGHTS = "model.safetensors"


def download_weights(repository: str, advice: str) -> Path:
    """Return the path of a repository's weights, asking the network only if they are not cached.

    Raises `RegionmillError`, ending in `advice`, if they cannot be had.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, WEIGHTS), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, WEIGHTS))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise RegionmillError(
            f"{repository} is not on this machine and could not be downloaded "
            f"({type(error).__name__}). Copy {WEIGHTS} from https://huggingface.co/{repository}, "
            f"and {advice}."
        ) from None
