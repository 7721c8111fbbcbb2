#!/usr/bin/env bash
# Install the last commit into a new environment outside the checkout, as a user would, and use it. Needs uv.
#   scripts/check_install.sh wheel     from a wheel: doctor and demo
#   scripts/check_install.sh git       from a git URL, and without Triton: doctor and demo
#   scripts/check_install.sh lowest    the oldest libraries that pyproject.toml allows: the tests
# Further arguments go to the demo or to pytest.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
way=${1:?wheel, git or lowest}
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$checkout" source
uv venv --quiet --python "${PYTHON:-python3}" env
source env/bin/activate

case $way in
wheel)
    uv build --quiet --wheel --out-dir dist source
    uv pip install --quiet dist/*.whl
    ;;
git)
    uv pip install --quiet "git+file://$checkout"
    uv pip uninstall --quiet triton
    ;;
lowest)
    uv pip install --quiet --resolution lowest-direct --editable "source[graph,cad,memory]"
    uv pip install --quiet hypothesis pip pytest regex setuptools
    polytoken doctor
    cd source
    pytest "$@"
    exit
    ;;
*)
    echo "unknown way: $way" >&2
    exit 2
    ;;
esac

rm -rf source
python -c "import importlib.resources as r; assert (r.files('polytoken') / 'py.typed').is_file()"
polytoken doctor
polytoken demo "$@"
