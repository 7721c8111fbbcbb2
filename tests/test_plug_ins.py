import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import polytoken as pt
from polytoken import profiling, registry
from polytoken.cli import main

EXAMPLE = Path(__file__).parents[1] / "examples" / "polytoken-series"


@pytest.fixture(autouse=True)
def forgotten_example():
    yield
    registry._DOMAINS.pop("series", None)
    sys.modules.pop("polytoken_series", None)


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


def test_the_example_is_short():
    assert len((EXAMPLE / "polytoken_series.py").read_text("utf-8").splitlines()) < 40


def test_the_installed_example_works_in_every_command_and_is_named_when_missing(tmp_path, monkeypatch, capsys):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"  # a build leaves files behind
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check", "--no-cache-dir"]
    done = subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", site, source], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    monkeypatch.chdir(tmp_path)
    for pace, rate in (("slow", 0.1), ("fast", 1.5)):
        Path("data", pace).mkdir(parents=True)
        for length in range(40, 46):
            np.savetxt(f"data/{pace}/{length}.txt", np.sin(rate * np.arange(length)))

    with monkeypatch.context() as installed:
        installed.syspath_prepend(site)
        assert command("inspect", "series", "data/slow/42.txt", "--set", "patch=8") == 0
        assert "readings 40 to 41" in capsys.readouterr().out
        assert command("train", "data", "--domain", "series", "--steps", 12, "--out", "run", "--quiet") == 0
        assert pt.load("run").model.config.backbone.depth == 2  # the plug-in's own recipe
        assert command("predict", "run", "data", "--out", "out.csv", "--quiet") == 0
        assert pd.read_csv("out.csv")["label_pred"].tolist() == ["fast"] * 6 + ["slow"] * 6
        assert command("evaluate", "run", "data", "--quiet") == 0
        assert "examples: 12" in capsys.readouterr().out
        assert command("embed", "run", "data", "--out", "out.npz", "--quiet") == 0
        assert np.load("out.npz")["vectors"].shape == (12, 128)
        profile = profiling.profile
        installed.setattr(profiling, "profile", lambda *model, **how: profile(*model, **how, seconds=0.001))
        assert command("profile", "run", "--length", 4, "--samples", 2, "--plot", "profile.svg") == 0
        assert "4 series tokens" in capsys.readouterr().out
        pt.testing.check_domain("series", [[1, 2, np.nan, 4], Path("data/fast/45.txt")], workers=1, patch=3)

    del registry._DOMAINS["series"]
    assert json.loads(Path("run/run.json").read_bytes())["versions"]["polytoken-series"] == "0.1.0"
    assert command("predict", "run", "data") == 1
    assert "install the package 'polytoken-series'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["tally", "robot"])
def test_a_run_of_a_script_s_domain_asks_for_it_even_if_a_built_in_has_its_name(name, tmp_path):
    built_in = registry.get_domain(name) if name in registry.BUILT_IN else None
    pt.register(name, id_sizes=(3,))(lambda x: pt.TokenSet(domain=name, ids=x))
    table = {"x": [[0, 1], [2]], "y": ["a", "b"]}
    pt.fit(table, inputs={"x": name}, target="y", steps=1, depth=1, out=tmp_path, quiet=True)
    assert pt.load(tmp_path).predict([[2]])["error"].isna().all()
    del registry._DOMAINS[name]
    registry._DOMAINS.update({name: built_in} if built_in else {})
    with pytest.raises(ValueError, match=f"'{name}', whose plug-in is missing; first run the code that registers it"):
        pt.load(tmp_path)
