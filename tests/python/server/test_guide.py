"""The Python of docs/guide/server.md, which needs a server."""

from docs.manual import ROOT, run_python


def test_the_guides_client(server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    run_python(ROOT / "docs/guide/server.md")
    assert capsys.readouterr().out.split() == ["image_edit.progress", "image_edit.progress", "image_edit.completed"]
