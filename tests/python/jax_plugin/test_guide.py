from docs.manual import ROOT, run_python


def test_the_page_on_jax_runs(capsys):
    run_python(ROOT / "docs/guide/jax.md")
    assert capsys.readouterr().out.startswith("8 ")
