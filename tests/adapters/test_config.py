import shutil
from typing import get_args

import pytest

from oqc.adapters.options import DEFAULTS, Activation, GateKind, Options
from oqc.config.compose import compose_settings
from oqc.errors import OQCError
from oqc.layers.gates import GATES
from oqc.layers.hosts import ACTIVATIONS
from oqc.records.identity import config_hash, identity, run_name


def hash_of(*overrides):
    return config_hash(compose_settings(overrides))


@pytest.mark.parametrize(
    ("overrides", "name"),
    [
        ("experiment=demo epochs=6 ffn=mlp", "digits-mlp-347c203c63-s0"),
        ("adapter=linear_probe", "cifar100-linear_probe-7cbae7d4ce-s0"),
        ("adapter=full", "cifar100-full-c859d88bf7-s0"),
        ("adapter=pfeiffer", "cifar100-pfeiffer-c001e90b5f-s0"),
        ("adapter=houlsby adapter.scale=2", "cifar100-houlsby-196a6eb28a-s0"),
        ("adapter=parallel adapter.layers=[0]", "cifar100-parallel-a99dde7140-s0"),
        ("adapter=lora adapter.alpha=3 adapter.at=[value,ffn]", "cifar100-lora-f9b00eed3e-s0"),
        ("adapter=oqc adapter.gate_init=-1 adapter.project=false", "cifar100-oqc-afe787acc7-s0"),
    ],
)
def test_runs_keep_the_names_that_the_release_gave_them(overrides, name):
    assert run_name(compose_settings(overrides.split())) == name


@pytest.mark.parametrize("kind", [kind for kind in DEFAULTS if kind != "cross_modal"])
def test_the_trainer_has_the_defaults_of_add_adapters(kind):
    adapter = compose_settings([f"adapter={kind}"]).adapter
    assert (adapter.adapter_kind, adapter.options) == (kind, DEFAULTS[kind])


def test_the_schema_covers_all_options_and_what_the_layers_offer():
    assert set(Options.__annotations__) == {key for defaults in DEFAULTS.values() for key in defaults}
    assert (set(get_args(Activation)), set(get_args(GateKind))) == (set(ACTIVATIONS), set(GATES))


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
        ("adapter=lora adapter.at=[]", "adapter.at"),
        ("adapter=lora adapter.alpha=0", "adapter.alpha"),
        ("adapter=pfeiffer adapter.scale=-1", "adapter.scale"),
        ("adapter=pfeiffer adapter.scale=inf", "adapter.scale"),
        ("adapter=pfeiffer adapter.activation=tanh", "adapter.activation"),
        ("adapter=oqc adapter.gate=null", "adapter.gate"),
        ("adapter=oqc adapter.reduction_factor=null", "adapter.size"),
        ("adapter=oqc adapter.backbone={tmp}/gone", "gone"),
        ("adapter=oqc adapter.backbone={tmp}", "weights"),
    ],
)
def test_bad_settings_are_explained(overrides, message, tmp_path):
    with pytest.raises(OQCError, match=message):
        compose_settings(overrides.format(tmp=tmp_path).split())
