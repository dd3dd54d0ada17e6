import shutil

import pytest

from oqc.config.compose import compose_settings
from oqc.errors import OQCError
from oqc.records.identity import config_hash, identity, run_name


def hash_of(*overrides):
    return config_hash(compose_settings(overrides))


def test_runs_without_an_adapter_keep_their_names():
    assert run_name(compose_settings(["experiment=demo", "epochs=6", "ffn=afbo"])) == "digits-afbo-6af57ffe6a-s0"
    assert run_name(compose_settings(["experiment=demo", "epochs=6"])) == "digits-oqc_lr-ac6564ceaa-s0"


def test_an_adapter_takes_the_place_of_model_and_ffn():
    settings = compose_settings(["adapter=lora"])
    assert settings.variant == "lora"
    assert {k: v for k, v in identity(settings).items() if k.startswith(("adapter.", "model.", "ffn."))} == {
        "adapter.name": "lora",
        "adapter.kind": "lora",
        "adapter.backbone": "facebook/dinov2-small",
        "adapter.reduction_factor": 16,
        "adapter.at": ["query", "value"],
    }


def test_spellings_of_one_adapter_share_a_hash():
    assert hash_of("adapter=lora", "adapter.at=[value,query]") == hash_of("adapter=lora")
    sized = ["adapter=oqc", "adapter.size=8"]
    assert hash_of(*sized, "adapter.reduction_factor=2") == hash_of(*sized) != hash_of("adapter=oqc")


def test_a_local_backbone_is_known_by_its_content(tmp_path):
    here, there = tmp_path / "a" / "net", tmp_path / "b" / "net"
    here.mkdir(parents=True)
    (here / "model.safetensors").write_bytes(b"one")
    shutil.copytree(here, there)
    first = hash_of("adapter=oqc", f"adapter.backbone={here}")
    assert hash_of("adapter=oqc", f"adapter.backbone={there}") == first
    (here / "model.safetensors").write_bytes(b"another")
    assert hash_of("adapter=oqc", f"adapter.backbone={here}") != first


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("adapter.size=4", "adapter.size"),
        ("adapter=lora ffn=afbo", "ffn"),
        ("adapter=lora model.depth=2", "model.depth"),
        ("adapter=lora adapter.at=[attention]", "attention"),
        ("adapter=lora adapter.siz=4", "adapter.size"),
        ("adapter=oqc adapter.size=0", "adapter.size=0"),
        ("adapter=oqc adapter.gate=null", "adapter.gate"),
        ("adapter=oqc adapter.reduction_factor=null", "adapter.size"),
        ("adapter=oqc adapter.backbone={tmp}/gone", "gone"),
        ("adapter=oqc adapter.backbone={tmp}", "weights"),
    ],
)
def test_bad_settings_are_explained(overrides, message, tmp_path):
    with pytest.raises(OQCError, match=message):
        compose_settings(overrides.format(tmp=tmp_path).split())
