#!/usr/bin/env bash
# Builds the release archive and the wheel into dist/, for x86-64 Linux with glibc 2.17 or later.
# It needs Rust, a C compiler, Python 3, and micromamba, which gets a linker with that glibc from conda-forge.
set -euo pipefail
cd "$(dirname "$0")/.."
target=x86_64-unknown-linux-gnu tools="${XDG_CACHE_HOME:-$HOME/.cache}/surefoot-release" dist=$PWD/dist

compiler=$tools/gcc/bin/x86_64-conda-linux-gnu-gcc
[ -x "$compiler" ] || micromamba create -qy -p "$tools/gcc" -c conda-forge sysroot_linux-64=2.17 gcc_impl_linux-64=13
[ -x "$tools/python/bin/maturin" ] || { python3 -m venv "$tools/python" && "$tools/python/bin/pip" install -q 'maturin>=1.9,<2'; }

# The wheel takes every LICENSE-* file.
trap 'rm -f LICENSE-THIRD-PARTY' EXIT
python3 packaging/licences.py $target >LICENSE-THIRD-PARTY
# maturin refuses a binary that needs a newer glibc, or any other library.
wheels=$(mktemp -d)
# The link alone decides the glibc version. Flags after `--` reach only the binary, so an earlier build of Burn is reused.
"$tools/python/bin/maturin" build --release --compatibility manylinux2014 --auditwheel check --out "$wheels" \
    -- -C linker="$compiler" -C strip=symbols

python3 -m zipfile --extract "$wheels"/*.whl "$wheels/unpacked"
surefoot=$(echo "$wheels"/unpacked/*.data/scripts/surefoot) && chmod +x "$surefoot"
name=surefoot-$("$surefoot" --version | cut -d' ' -f2)-$target
folder=$wheels/$name
mkdir -p "$folder"/{benches,completions,data} "$dist"
cp -r "$surefoot" README.md LICENSE-* configs docs "$folder"
cp benches/{gpu,pack,kit}.sh benches/torch_peer.py "$folder/benches"
cp data/README.md "$folder/data"
for pair in man:surefoot.1 schema:schema.json bash:completions/surefoot.bash zsh:completions/_surefoot fish:completions/surefoot.fish; do
    "$surefoot" generate "${pair%:*}" >"$folder/${pair#*:}"
done
tar --create --gzip --owner=0 --group=0 --file "$dist/$name.tar.gz" --directory "$wheels" "$name"
mv "$wheels"/*.whl "$dist"
rm -r "$wheels"
ls "$dist"
