#!/bin/bash
# Usage: record.sh FOLDER
# Stores one file of each format that the `emul` on PATH both writes and reads, with the outputs that
# outputs.txt makes of them. A new version of a format gets a new folder.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
mkdir "${1:?usage: record.sh FOLDER}"
stored=$(realpath "$1")
# Profiles hold the program's path.
work=/tmp/formats
mkdir $work
trap 'rm -rf $work' EXIT
cd $work

cp "$here/program.c" .
cc -O1 -g -fopenmp -static program.c -o program
run=(emul -q --deterministic --region=work)
"${run[@]}" --tool=cachegrind --branch-sim -o cachegrind.out ./program
"${run[@]}" --cores=2 --timeline --data --syscalls --io --calls=write --dump-instr --collect-jumps \
    -o callgrind.out ./program
emul machines zen3 >machine.toml
emul check --init -- ./program
emul check --update --save json=check.json --save junit=check.xml --save markdown=check.md
rm program program.c

while read -r output arguments; do
    # shellcheck disable=SC2086
    emul $arguments >"$output"
done <"$here/outputs.txt"
cp ./* "$stored"
