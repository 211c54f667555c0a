import json

from examples import translate


def test_the_model_learns_from_djangos_sentences(tmp_path, capsys):
    history = translate.main(["--folder", str(tmp_path), "--epochs", "3"])
    first, _, last = history["loss"]
    assert last < 0.85 * first
    assert json.loads((tmp_path / "prepared" / "prepared.json").read_text())["kept"] > 500
    assert capsys.readouterr().out.count("  ->  ") == 5
