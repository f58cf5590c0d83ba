"""Prints the licences of the crates that the binary is built from: licences.py TARGET"""

import json
import subprocess
import sys
from pathlib import Path


def cargo(*words: str) -> str:
    return subprocess.check_output(["cargo", *words, "--locked"], text=True)


def main() -> None:
    target = sys.argv[1]
    tree = cargo("tree", "--package", "surefoot", "--edges", "normal", "--target", target, "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    holders: dict[str, list[str]] = {}
    print("Surefoot is built from these crates, under these licences.\n")
    for package in json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in linked or package["source"] is None:
            continue
        print(f"{name}: {package['license']} {package['repository'] or ''}".rstrip())
        for file in sorted(Path(package["manifest_path"]).parent.iterdir()):
            if file.is_file() and file.name.upper().startswith(("LICEN", "COPYING", "NOTICE")):
                holders.setdefault(file.read_text(errors="replace").strip(), []).append(name)
    for text, names in holders.items():
        print(f"\n{'=' * 80}\n{', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    main()
