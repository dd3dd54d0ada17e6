"""The examples run on tiny models, and their README quotes their committed results."""

import json
import re
import subprocess
import sys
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
def test_text_classification_chooses_saves_and_tests_once(example, tmp_path, monkeypatch):
    torch.manual_seed(0)
    # With larger weights, the first token reads the others.
    of("BertModel", **TEXT, initializer_range=0.2)().save_pretrained(tmp_path / "bert")
    tokenizer().save_pretrained(tmp_path / "bert")
    # Of one length, as batches are grouped by it.
    (table := tmp_path / "texts.csv").write_text(
        "\ufefftext,category\n" + '"my card, lost",NA\nmy cash cash cash,b\n,\n' * 160, "utf-8"
    )
    script, out, scored = example("text_classification"), tmp_path / "out", []
    accuracy = script.accuracy
    monkeypatch.setattr(script, "accuracy", lambda *given: scored.append(len(given[1])) or accuracy(*given))
    script.main(arguments := [str(table), str(table), f"--model={tmp_path / 'bert'}", f"--out={out}", "--epochs=4"])
    assert scored == [32, 32, 320] and json.loads((out / "results.json").read_bytes())["test_accuracy"] == 100
    model = oqc.load_adapted_model(out / "model")
    assert (
        model.config.id2label[model(**tokenizer()("my card, lost", return_tensors="pt")).logits.argmax().item()] == "NA"
    )
    with pytest.raises(SystemExit, match="--out"):
        script.main(arguments)


@pytest.mark.slow
def test_the_guides_two_tasks_are_served_by_a_new_process(tmp_path):
    from huggingface_hub import snapshot_download

    train, serve, *_ = re.findall(r"```python\n(.*?)```", (ROOT / "docs/adapters.md").read_text(encoding="utf-8"), re.S)
    try:
        snapshot_download(re.search('backbone = "(.*)"', train)[1], allow_patterns=["config.json"], etag_timeout=10)
    except Exception as error:
        pytest.skip(f"cannot fetch the model: {type(error).__name__}")
    for code in (f"import torch; torch.manual_seed(0)\n{train}", serve):
        ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
    assert ended.stdout.split() == ["intents", "refund", "sentiment", "angry"]


def test_the_benchmark_gives_both_libraries_the_same_work(example):
    found = example("beside_peft").measure(TEXT | {"vocab_size": 1000}, seconds=0)
    assert found["step"]["turns"] == 4 and found["switch"]["peft_ms"] > 0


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
    banking = json.loads((stored / "banking77.json").read_bytes())
    assert all("| {size} | {trainable:,} | {score:.2f} |".format(**row) in GUIDE for row in banking["validation"])
    assert f"{banking['test_accuracy']:.2f}%" in GUIDE
    for model, timed in results(stored / "peft.json").items():
        cells = (f"{each['ours_ms']:,.1f} | {each['peft_ms']:,.1f}" for each in timed.values())
        assert f"| {model} | {' | '.join(cells)} |" in GUIDE
    for key, row in results(stored / "few_shot.json").items():
        assert f"| {key} | {row['trained']:,} | {row['accuracy']:.1f} |" in GUIDE
    peer = json.loads((stored / "adapters_library.json").read_bytes())
    for key, difference in peer["largest_difference"].items():
        assert "Config" not in key or f"| `{key.partition(', ')[2]}` | {difference:.1f} |" in GUIDE
    assert all(f"{median:.0f} ms" in GUIDE for median in peer["median_ms"].values())
