"""Install the package as users will, and check that the README's example prints what it shows.

python tests/release.py [wheel] [sdist] [git]

Each route gets a clean environment outside the checkout. The git route installs the last commit.
"""

import re
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def build(folder):
    """Build the sdist, and from it the wheel."""
    command = [sys.executable, "-m", "build", "--outdir", folder, ROOT]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"glmnet_bridge/py.typed", "glmnet_bridge/_core/_native.pyi"} <= set(names)
    assert not [name for name in names if name.endswith((".cpp", ".hpp"))]
    notices = {Path(name).stem for name in names if ".dist-info/licenses/notices/" in name}
    assert {"xsimd", "nanobind", "robin-map"} <= notices
    return {"wheel": str(wheel), "sdist": str(sdist), "git": f"git+{ROOT.as_uri()}"}


def readme_example():
    """Return the README's code, and the output that it shows."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    return re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", readme, re.DOTALL).groups()


def run_example(source, folder):
    code, shown = readme_example()
    venv.create(folder, with_pip=True)
    python = Path(sysconfig.get_path("scripts", "venv", {"base": folder})) / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", source], check=True, cwd=folder)
    printed = subprocess.check_output([python, "-I", "-c", code], text=True, cwd=folder)
    assert printed.split() == shown.split(), f"The README shows\n{shown}\nbut got\n{printed}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sources = build(Path(name))
        for route in sys.argv[1:] or sources:
            run_example(sources[route], Path(name) / route)
            print(f"{route}: installs, and runs the README's example")
