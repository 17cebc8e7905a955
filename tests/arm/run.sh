#!/usr/bin/env bash
# Runs tests on an emulated 64-bit ARM processor, with conda-forge's Python and PyPI's aarch64 wheels.
# Needs Debian 12 or 13 with qemu-user and micromamba. Everything else is unpacked under DIRECTORY, without root.
# Usage: tests/arm/run.sh DIRECTORY [PYTEST_ARGUMENT ...]
set -euo pipefail

root=$(realpath -m "$1")
python=${PYTHON:-python3}
shift
cd "$(dirname "$0")/../.."
if ! command -v qemu-aarch64 >/dev/null || ! command -v micromamba >/dev/null; then
    echo "This needs the emulator (sudo apt-get install qemu-user), and micromamba to fetch Python." >&2
    exit 2
fi
version=$(cat .python-version)
arm=(qemu-aarch64 -cpu neoverse-n1 -L "$root/system" -E "LD_LIBRARY_PATH=$root/python/lib"
    "$root/python/bin/python$version")

if [ ! "$root/installed" -nt pyproject.toml ]; then
    rm -rf "$root"/{system,python,packages}
    mkdir -p "$root"/apt/{lists,archives}/partial "$root/system/usr/lib"
    ln -s usr/lib "$root/system/lib"
    touch "$root/apt/status"
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
        -o "Dir::State=$root/apt" -o "Dir::State::status=$root/apt/status" -o "Dir::Cache=$root/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends libc6
    for package in "$root"/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root/system"
    done
    micromamba create --quiet --yes --prefix "$root/python" --platform linux-aarch64 \
        --override-channels --channel conda-forge "python=$version"
    install=("$python" -m pip install --quiet --target "$root/packages" --python-version "$version"
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all:)
    # Later wheels of torch for ARM need CUDA's libraries. Even for this one, pip would resolve those of the
    # host's architecture, so its dependencies are listed below.
    "${install[@]}" --no-deps torch==2.10.0 stable-baselines3 .
    "$python" -m pip wheel --quiet --wheel-dir "$root/wheels" 'antlr4-python3-runtime==4.9.*' # Hydra's; no wheel
    "${install[@]}" --find-links "$root/wheels" --requirement <("$python" tests/requirements.py) \
        filelock fsspec networkx sympy pytest
    touch "$root/installed"
fi

PYTHONPATH="$PWD:$root/packages" NUMBA_CACHE_DIR="$root/numba" "${arm[@]}" -m pytest "$@"
