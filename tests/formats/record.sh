#!/bin/bash
# Usage: record.sh FOLDER
# Stores a file of each format that the `emul` on PATH both writes and reads, and the outputs that
# are made of them. A release that stores anything new gets a new folder; FOLDER is replaced.
# Needs MPICH, Google Benchmark and, in NAMING_PYTHON, a CPython 3.12 or later.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
stored=$(realpath "${1:?usage: record.sh FOLDER}")
if [[ $(dirname "$stored") != "$here" || ! $stored =~ /[0-9]+$ ]]; then
    echo "FOLDER is a number, beside record.sh" >&2
    exit 2
fi
# Profiles hold the paths of programs and sources.
work=/tmp/formats
mkdir $work
trap 'rm -rf $work' EXIT
cd $work

cp "$here"/programs/* .
cc -O1 -g -fopenmp -static program.c -o program
cc -O1 -g -static long.c -o long
mpicc.mpich -O1 -g -Wl,-z,now job.c -o job
c++ -O1 "$here/../programs/suites/google.cpp" -lbenchmark -o suite
# A copy of Python, without the names of the folders in which it was built and installed.
prefix=$("${NAMING_PYTHON:-python3}" -c 'import sys; print(sys.base_prefix)')
mkdir -p python/{bin,lib}
strip -g "$prefix/bin/python3" -o python/bin/python3
for library in "$prefix"/lib/libpython3.*.so.1.0; do
    [[ ! -e $library ]] || strip -g "$library" -o "python/lib/${library##*/}"
done
ln -s "$prefix"/lib/python3.* python/lib

run=(emul -q --deterministic --region=work)
"${run[@]}" --tool=cachegrind --branch-sim -o cachegrind.out ./program
"${run[@]}" --cores=2 --timeline --data --syscalls --io --calls=write --heap --flops --dump-instr \
    --collect-jumps -o callgrind.out ./program
"${run[@]}" --sample -o sampled.out ./long
LD_LIBRARY_PATH=$work/python/lib "${run[@]}" --jit-names -o script.out python/bin/python3 -S script.py
mpirun.mpich -launcher fork -hosts 127.0.0.1 -np 2 emul -q --region=work --cores=2 -o job.out ./job
emul merge job.out_rank* -o merged.out
emul machines zen3 >machine.toml
emul check --update --save json=check.json --save junit=check.xml --save markdown=check.md \
    --save bencher=check.bencher.json
rm -r program long job suite python ./*.c script.py

cat >outputs.txt <<'OUTPUTS'
cachegrind.json  report --json --top=2 cachegrind.out
callgrind.json   report --json --top=2 callgrind.out
tree.json        report --json --top=2 --tree callgrind.out
threads.json     report --json --threads callgrind.out
data.json        report --json --data callgrind.out
syscalls.json    report --json --syscalls callgrind.out
calls.json       report --json --calls callgrind.out
io.json          report --json --io callgrind.out
heap.json        report --json --heap callgrind.out
loops.json       report --json --loops callgrind.out
sampled.json     report --json --top=2 sampled.out
script.json      report --json --top=4 --mine --by=line script.out
ranks.json       report --json job.out
merged.json      report --json --calls merged.out
diff.json        diff --json callgrind.out callgrind.out
speedscope.json  export --format=speedscope callgrind.out
perfetto.json    export --format=perfetto callgrind.out
stacks.folded    export --format=folded callgrind.out
flamegraph.svg   export --format=flamegraph callgrind.out
graph.dot        export --format=dot callgrind.out
pprof.pb.gz      export --format=pprof callgrind.out
OUTPUTS
while read -r output arguments; do
    # shellcheck disable=SC2086
    emul $arguments >"$output"
done <outputs.txt
if grep -lF -e "$HOME/" -e "$here" -e "$prefix/bin" ./*; then
    echo "Those files name a folder of this machine." >&2
    exit 1
fi
rm -rf "$stored"
cp -r --no-preserve=mode . "$stored"
