#!/usr/bin/env bash
# Races on public data sets; docs/benchmarks.md describes the files.
# Usage: bench/real.sh DATA_FOLDER [options of `fastlogreg bench`, such as --json]
set -euo pipefail
cd "${1:?usage: bench/real.sh DATA_FOLDER [options of fastlogreg bench]}/matrices"
shift

# Files with the same options share a command, as each command loads the peers anew.
fastlogreg bench "$@" --data a9a.svm.gz --l1-ratio 0 --l1-ratio 1
fastlogreg bench "$@" --data news20.npz --tfidf --positive 0,1,2,3,4,5,6,7,8,9 \
    --l1-ratio 0 --l1-ratio 1
fastlogreg bench "$@" --data leukemia.npz --standardise --l1-ratio 1 --l1-ratio 0.5
fastlogreg bench "$@" --data covertype.npz --positive 2
fastlogreg bench "$@" --data heart_scale.svm --data ../tables/adult.csv.gz --data letter.npz \
    --data covertype.npz
