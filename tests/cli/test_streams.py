import io
import sys

from conceptlever.cli import main


def test_a_pipe_as_windows_opens_it_gets_utf_8_and_plain_line_ends(monkeypatch, tmp_path):
    (tmp_path / "t.csv").write_text("label,x\n∞,1.5\nb,2.5\n", encoding="utf-8")
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    assert main(["inspect", str(tmp_path / "t.csv")]) == 0
    print("a,b\r\n", end="")
    assert "∞" in pipe.buffer.getvalue().decode()
    assert pipe.buffer.getvalue().endswith(b"a,b\r\n")
