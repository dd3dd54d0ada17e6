import pytest

from oqc.config.compose import compose_settings, compose_template, stored_settings
from oqc.records.folder import RunFolder
from oqc.records.identity import config_hash, flatten, run_name

# Another valid value for every key of the default config. A new key must be added to one of the two.
HASHED = """
    epochs=1 batch_size=8 label_smoothing=0 clip_norm=null schedule.warmup=0 schedule.decay=linear train_subset=100
    test_subset=100 holdout=0.1 tag=x model.name=x model.depth=2 model.width=128 model.heads=4 model.patch_size=8
    model.mlp_ratio=2 model.match_tolerance=0.1 model.readout=last model.readout_init=0 model.drop_path=0 ffn.name=x
    ffn._target_=a.B ffn.match=false ffn.hidden=8 ffn.host=mlp ffn.activation=gelu ffn.spatial=false ffn.kernel_size=5
    ffn.occm_groups=2 ffn.gccm_groups=4 ffn.space=hidden ffn.rank=8 ffn.reduction_factor=8 ffn.feature=linear
    ffn.project=false ffn.gate=token ffn.gate_init=0 ffn.eps=1e-5 dataset.kind=digits dataset.name=x
    dataset.image_size=64 dataset.allow_partial=true optimizer.lr=1 optimizer.weight_decay=0
    optimizer.betas=[0.8,0.9] augment.crop_padding=0 augment.flip=false augment.randaugment_ops=1
    augment.randaugment_magnitude=3 augment.mixup=1 augment.cutmix=1 augment.erasing=1
""".split()  # noqa: SIM905
UNHASHED = """
    seed=1 data_dir=x output_dir=x device=cpu precision=bfloat16 compile=true cuda_graphs=false micro_batch=4
    evaluate_every=2
    checkpoint_minutes=1 analyze=false rerun=true ffn.factored=false augment.name=x logger.name=wandb dataset.path=x
""".split()  # noqa: SIM905


def hash_of(*overrides):
    return config_hash(compose_settings(overrides))


def test_every_key_is_hashed_or_not():
    # An optimizer's name and target change only together.
    keys = set(flatten(compose_template([]).values)) - {"adapter", "optimizer.name", "optimizer._target_"}
    assert {override.partition("=")[0] for override in HASHED + UNHASHED} == keys
    assert hash_of(*UNHASHED) == hash_of()
    assert len({hash_of(), *map(hash_of, HASHED)}) == len(HASHED) + 1


def test_the_default_runs_name_never_changes():
    assert run_name(compose_settings(["ffn.gccm_order=by_chunk"])) == "cifar100-oqc_lr-22bf64e26c-s0"
    assert run_name(compose_settings()) == "cifar100-oqc_lr-04b88d4be2-s0"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ffn.rank=56", ""),
        ("ffn.rank=32", "ffn.reduction_factor=8"),
        ("ffn=afbo ffn.rank=8", "ffn=afbo"),
        ("ffn=mlp ffn.spatial=false", "ffn=mlp"),
        ("ffn=convglu ffn.match=params ffn.activation=gelu ffn.occm_groups=2", "ffn=convglu"),
        ("ffn=moe ffn.match=params", "ffn=moe"),
        ("optimizer.lr=1", "optimizer.lr=1.0"),
        ("model.patch_size=4", ""),
        ("ffn.init=fan_in", ""),
        ("ffn.gccm_order=by_linear", ""),
        ("ffn=mlp ffn.gccm_order=by_linear", "ffn=mlp"),
        ("ffn=moe ffn.gccm_order=by_chunk", "ffn=moe"),
    ],
)
def test_two_ways_to_say_the_same_share_a_hash(one, other):
    assert hash_of(*one.split()) == hash_of(*other.split())


def test_keys_added_since_the_release_count_wherever_they_change_the_run():
    theirs = ["ffn._target_=a.B"]
    assert hash_of("ffn.init=stock") != hash_of() and hash_of(*theirs, "ffn.init=fan_in") != hash_of(*theirs)
    assert len({hash_of("optimizer.name=x", f"optimizer._target_={target}") for target in ("a.B", "a.C")}) == 2


def test_names_are_short_and_plain():
    name = run_name(compose_settings([f"dataset.name='../a=b,{'c' * 300}'"]))
    assert len(name) < 80
    assert not set(name) & set("/=,.")


def test_a_stored_config_has_no_absolute_path_and_the_same_hash(tmp_path):
    settings = compose_settings(["dataset=folder", f"dataset.path={tmp_path}/pets", f"data_dir={tmp_path}/d"])
    run = RunFolder(tmp_path / "run")
    run.write_config(settings)
    assert str(tmp_path) not in run.config.read_text()
    assert config_hash(stored_settings(run.read_config())) == config_hash(settings)
