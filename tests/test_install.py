"""mistlib as users get it: installed away from the checkout, beside this environment's packages."""

import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

ONE_CALL_EXAMPLES = """
import numpy as np
from mistlib import AVDA, datasets, estimate_mi

X, y = datasets.load("mnist5k", "test")
X_target, y_target = datasets.load("optdigits", "test")
model = AVDA(pretrain_steps=2, steps=2, progress=False).fit(X, y, X_target=X_target)
assert model.predict(X_target).shape == y_target.shape
x, noise = np.random.default_rng(0).normal(size=(2, 1000))
assert abs(estimate_mi(x, x + noise).value - 0.35) < 0.1
"""


def installed_by(requirements):
    """The distributions that installing these would bring."""
    seen, todo = set(), list(map(Requirement, requirements))
    while todo:
        wanted = todo.pop()
        key = canonicalize_name(wanted.name), frozenset(wanted.extras)
        if key not in seen:
            seen.add(key)
            todo += [
                r
                for r in map(Requirement, distribution(wanted.name).requires or [])
                if not r.marker or any(r.marker.evaluate({"extra": e}) for e in ["", *key[1]])
            ]
    return {name for name, _ in seen}


def python(*args, cwd, **env):
    run = subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def install(source, site, extra=None):
    """Install into `site`, and hide there every package that `extra` would not bring."""
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    python("-m", "pip", "install", *offline, "--target", site, source, cwd=site.parent)
    extras = PROJECT["optional-dependencies"].get(extra, [])
    present = installed_by([*PROJECT["dependencies"], *extras]) | {"mistlib"}
    hidden = [
        module
        for module, owners in packages_distributions().items()
        if not present & set(map(canonicalize_name, owners)) and not module.startswith("_")
    ]
    assert "pytest" in hidden
    (site / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({hidden} - sys.modules.keys()))\n"
    )
    where = python(
        "-c", "import mistlib; print(mistlib.__file__)", cwd=site.parent, PYTHONPATH=str(site)
    )
    assert Path(where.strip()).is_relative_to(site)
    return {"cwd": site.parent, "PYTHONPATH": str(site)}


def test_the_pins_lie_within_the_ranges():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for ranges in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        for wanted in map(Requirement, ranges):
            assert pins[canonicalize_name(wanted.name)] in wanted.specifier, wanted


@pytest.mark.slow
def test_the_wheel_works_with_no_extras(tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    site = tmp_path / "site"
    there = install(next(tmp_path.glob("*.whl")), site)
    python("-c", ONE_CALL_EXAMPLES, **there)
    assert (site / "mistlib/py.typed").is_file()
    for pattern in ("*.ipynb", "results/*.csv"):
        shipped, kept = (folder.glob(pattern) for folder in (site / "mistlib/_book", ROOT / "book"))
        assert {path.name for path in shipped} == {path.name for path in kept} != set()


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_from_a_git_url_the_book_extra_runs_a_chapter(tmp_path):
    there = install(f"git+{ROOT.as_uri()}", tmp_path / "site", extra="book")
    chapter = "supervised_loss"
    printed = python(tmp_path / "site/bin/mistlib", "run", chapter, "--profile", "tiny", **there)
    assert ": True" in printed and (tmp_path / f"mistlib-{chapter}.ipynb").is_file()


@pytest.mark.slow
def test_the_readmes_examples_run(tmp_path):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    assert examples
    python("-c", "\n".join(examples), cwd=tmp_path)
