"""The weights that a new image network starts from."""

from safetensors import SafetensorError
from safetensors.torch import load_file

from regionmill.errors import RegionmillError
from regionmill.models.hub import download_weights
from regionmill.training.learned.image_network import ImageNetwork

BACKBONE = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
_TIMM_NAMES = {"conv_stem": "stem.0", "bn1": "stem.1"}


def load_image_weights(network: ImageNetwork, path: str | None) -> bool:
    """Load a whole image network or timm's backbone, by default the backbone from the hub.

    Returns whether the file held the whole network. Raises `RegionmillError` if it holds neither.
    """
    advice = "name the copy with --image-weights"
    source = download_weights(BACKBONE, advice) if path is None else path
    try:
        state = {_our_name(name): value for name, value in load_file(source).items()}
        missing = network.load_state_dict(state, strict=False).missing_keys
    except (OSError, SafetensorError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise RegionmillError(
            f"{source}: cannot read the image network's weights: {cause}"
        ) from None
    if any(name.startswith(("stem", "blocks")) for name in missing):
        raise RegionmillError(f"{source}: holds neither an image network nor {BACKBONE}")
    if missing:
        network.prepare_new_heads()
    return not missing


def _our_name(name: str) -> str:
    module, _, rest = name.partition(".")
    return f"{_TIMM_NAMES.get(module, module)}.{rest}"
