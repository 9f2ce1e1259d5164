#!/usr/bin/env bash
# Sets up all that the checks need, then runs ruff, mypy and the tests, the widgets' under both Qt bindings.
# The interpreter is that of .python-version, or $PYTHON. With arguments, only pytest runs, and it gets them.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python$(<.python-version)}
venv=$PWD/.venv-test
if ! "$python" --version >/dev/null 2>&1; then
    echo "$python was not found. Install Python $(<.python-version), or set PYTHON to its path." >&2
    exit 1
fi

install_system_packages() {
    command -v apt-get >/dev/null || return 0
    local missing=() sudo=() package
    # A virtual screen, OpenGL without a graphics card, and what Qt's X11 plugin loads.
    for package in xvfb xauth libgl1 libegl1 libgl1-mesa-dri libdbus-1-3 libfontconfig1 libxcb-cursor0 \
        libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    # Newer releases have renamed this package, so its library is looked for instead.
    [[ $(/sbin/ldconfig -p) == *libglib-2.0.so.0* ]] || missing+=(libglib2.0-0)
    "$python" -c 'import ensurepip' 2>/dev/null || missing+=("python$(<.python-version)-venv")
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    echo "Installing ${missing[*]}"
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

install_python_packages() {
    # An editable install holds a copy of the manifest, so a change to that needs a new install too.
    local fingerprint
    fingerprint="$PWD $("$python" --version) $(cat pyproject.toml napari.yaml | cksum)"
    [[ -f $venv/fingerprint && $(<"$venv/fingerprint") == "$fingerprint" ]] && return 0
    echo "Installing the package and its test tools in $venv"
    "$python" -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --editable '.[gui,test]'
    echo "$fingerprint" >"$venv/fingerprint"
}

# Runs a check to its end, so that one failure does not hide another.
run_check() {
    echo "== $*"
    "$@" || failed=1
}

run_widget_checks() {
    local failed=0 binding
    run_check mypy
    for binding in pyqt6 pyside6; do
        run_check env QT_API=$binding PYTEST_QT_API=$binding pytest -q -p no:cacheprovider tests/plugin
    done
    return $failed
}

install_system_packages
install_python_packages
export PATH=$venv/bin:$PATH QT_API=pyqt6 PYTEST_QT_API=pyqt6
# The tests use the virtual screen: Qt's offscreen platform has no OpenGL.
unset PYTHONPATH QT_QPA_PLATFORM WAYLAND_DISPLAY
(($#)) && exec pytest "$@"

failed=0
run_check ruff check
run_check ruff format --check
run_check lint-imports --no-cache
log=$(mktemp)
trap 'rm -f "$log"' EXIT
run_widget_checks >"$log" 2>&1 &
run_check pytest -q --ignore tests/plugin
wait $! || failed=1
cat "$log"
if ((failed)); then echo "Some checks FAILED ($SECONDS s)."; else echo "All checks passed ($SECONDS s)."; fi
exit $failed
