"""What tables and figures call a layer."""

import re

# By variant. They are not in the layers' files, because a user's file that extends one would inherit its label.
PUBLISHED = {
    "mlp": "MLP",
    "relu2": "ReLU²",
    "starrelu": "StarReLU",
    "xielu": "xIELU",
    "polynorm": "PolyNorm",
    "swiglu": "SwiGLU",
    "geglu": "GEGLU",
    "bilinear": "Bilinear",
    "moe": "MoE",
    "grn": "GRN",
    "mixffn": "Mix-FFN",
    "convglu": "ConvGLU",
    "canon": "Canon",
    "afbo": "AFBO",
    "oqc_full": "Full OQC",
    "oqc_lr": "OQC-LR",
    "oqc_static": "OQC-static",
    "oqc_dynamic": "OQC-dynamic",
    # Rows of the bundled studies.
    "oqc_full_unprojected": "Full OQC without projection",
    "oqc_lr_unprojected": "OQC-LR without projection",
    "oqc_full_swiglu": "Full OQC on SwiGLU",
}


def label_of(name: str, layer: str, given: str | None = None) -> str:
    """The label of a row that is named after its `layer`: `oqc_lr ffn.rank=8` becomes `OQC-LR (rank=8)`.

    Any other name was chosen by the user, and stays.
    """
    label = given or PUBLISHED.get(layer, layer)
    if not name.startswith(f"{layer} "):
        return label if name == layer else PUBLISHED.get(name, name)
    settings = re.sub(r" \+*(ffn\.|adapter\.)?", " ", name.removeprefix(layer))
    return f"{label} ({settings.strip()})"
