"""The examples run on tiny models, and their README quotes their committed results."""

import json
from importlib import import_module
from pathlib import Path

import pytest
import torch
import transformers as hf

import oqc
from tests.adapters.architectures import TEXT, TOWERS, of

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "examples" / "README.md").read_text(encoding="utf-8")
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "card", "lost", "cash", "my", "0", "1"]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return import_module


def tokenizer():
    return hf.BertTokenizer({word: number for number, word in enumerate(WORDS)}, model_max_length=16)


def results(path):
    return json.loads(path.read_bytes())["results"]


@pytest.mark.slow
def test_text_classification_learns_and_resumes(example, tmp_path, monkeypatch):
    torch.manual_seed(0)
    of("BertModel", **TEXT)().save_pretrained(tmp_path / "bert")
    tokenizer().save_pretrained(tmp_path / "bert")
    # Of one length, as batches are grouped by it.
    (table := tmp_path / "texts.csv").write_text(
        "\ufefftext,category\n" + '"my card, lost",NA\nmy cash cash cash,b\n,\n' * 160, "utf-8"
    )
    script, out = example("text_classification"), tmp_path / "out"
    arguments = [str(table), str(table), f"--model={tmp_path / 'bert'}", f"--out={out}", "--rows", "houlsby/16"]
    script.main(arguments)
    row = results(out / "results.json")["test houlsby/16"]
    assert (row["accuracy"], row["trained_in_encoder"]) == (100, 4 * (2 * 32 * 2 + 2 + 32))
    assert (out / "accuracy.png").exists()

    monkeypatch.setattr(script, "fit", lambda *_: pytest.fail("trained again"))
    script.main(arguments)
    with pytest.raises(SystemExit, match="epochs"):
        script.main([*arguments, "--epochs=1"])


@pytest.mark.slow
def test_few_shot_saves_adapters_that_load(example, tmp_path):
    torch.manual_seed(0)
    (model := of("SiglipModel", **TOWERS)()).save_pretrained(tmp_path / "net")
    hf.SiglipProcessor(hf.SiglipImageProcessor(size={"height": 16, "width": 16}), tokenizer()).save_pretrained(
        tmp_path / "net"
    )
    options = [f"--model={tmp_path / 'net'}", f"--out={tmp_path}", "--layers=1", "--test-images=5"]
    example("few_shot_siglip").main(["--dataset", "digits", "--classes", "1", "0", *options])
    rows = results(tmp_path / "results.json")
    assert [(row["images"], row["trained"]) for row in rows.values()] == [
        (10, 0),
        (10, 2 * 2112),
        (10, 2 * 2112 + 1056),
    ]
    assert oqc.load_adapters(model, tmp_path / "cross_modal").vision_model.encoder.layers[1].adapter.up.weight.any()


def test_the_guide_quotes_the_results():
    stored = ROOT / "examples" / "results"
    for key, row in results(stored / "banking77" / "results.json").items():
        cells = "`{}` | {trained_in_encoder:,} | {rate:g} | {accuracy:.2f} |".format(key.removeprefix("test "), **row)
        assert key.startswith("search") or cells in GUIDE
    for key, row in results(stored / "few_shot.json").items():
        assert f"| {key} | {row['trained']:,} | {row['accuracy']:.1f} |" in GUIDE
    peer = json.loads((stored / "adapters_library.json").read_bytes())
    for key, difference in peer["largest_difference"].items():
        assert "Config" not in key or f"| `{key.partition(', ')[2]}` | {difference:.1f} |" in GUIDE
    assert all(f"{median:.0f} ms" in GUIDE for median in peer["median_ms"].values())
