import io

from oqc.cli import main


def test_a_sign_that_the_terminal_lacks_is_escaped(monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding="ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", terminal)
    assert main(["train", "dataset=digits", "output_dir='grün'", "--cfg", "job"]) == 0
    assert rb"gr\xfcn" in terminal.buffer.getvalue()
