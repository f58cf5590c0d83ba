#!/usr/bin/env bash
# Packs all that someone with a card needs to check and time it, into surefoot-gpu-check.tar.gz.
#
#   pack.sh BINARY [ISIC]
#
# ISIC is a folder of ISIC 2017, of which up to 64 pairs go along. Without it, the checks use synthetic data alone.
set -euo pipefail
export LC_ALL=C
here=$(dirname "$(realpath "$0")") name=surefoot-gpu-check most_bytes=60000000
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
kit=$scratch/$name
mkdir "$kit"
strip -o "$kit/surefoot" "$1"
cp "$here/gpu.sh" "$here/torch_peer.py" "$here"/../LICENSE-* "$kit"
cp "$here/kit.sh" "$kit/run.sh"

if [ -n "${2:-}" ]; then
    mkdir -p "$kit"/sample/{images,masks}
    cp "$here/../data/README.md" "$kit/sample"
    pairs=0
    while read -r mask && [ $pairs -lt 64 ] && [ "$(du -sb "$kit/sample" | cut -f1)" -lt 12000000 ]; do
        image=$(find -L "$2" -name "$(basename "$mask" _segmentation.png).jpg" -print -quit)
        cp --no-preserve=mode "$image" "$kit/sample/images"
        cp --no-preserve=mode "$mask" "$kit/sample/masks"
        pairs=$((pairs + 1))
    done < <(find -L "$2" -name 'ISIC_*_segmentation.png' | sort)
    [ $pairs -gt 0 ] || { echo "There is no ISIC_*_segmentation.png in $2." >&2 && exit 3; }
fi

tar --create --gzip --owner=0 --group=0 --file "$name.tar.gz" --directory "$scratch" "$name"
bytes=$(stat -c %s "$name.tar.gz")
echo "Wrote $name.tar.gz, of $((bytes / 1000000)) MB. On the machine with the card: tar xf $name.tar.gz && $name/run.sh"
[ "$bytes" -lt $most_bytes ] || { echo "That is more than $((most_bytes / 1000000)) MB." >&2 && exit 1; }
