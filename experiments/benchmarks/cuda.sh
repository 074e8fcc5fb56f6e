#!/usr/bin/env bash
# All that only a GPU can show, most valuable first: agreement, the tests, log Z beside the peers, and an epoch of
# `neural` take the first ten minutes at most. Each step writes its log as it goes, and one that fails or runs out of
# time does not stop the others. DEVICE=cpu rehearses it.
#   [BUDGET=seconds] [OUT=folder] [STEPS=regex] experiments/benchmarks/cuda.sh [--tn-pcfg CHECKOUT]
cd "$(dirname "$0")/../.." || exit 1
python=${PYTHON:-python} device=${DEVICE:-cuda} budget=${BUDGET:-1500} out=${OUT:-runs/cuda}
usual=$([[ $device == cuda* ]] && echo triton+graphs tensor triton tensor+graphs || echo auto tensor)
read -r first backends <<<"${BACKENDS:-$usual}"
export PYTHONUNBUFFERED=1
"$python" -c "import torch; torch.empty(1, device='$device')" 2>/dev/null || { echo "torch cannot use $device"; exit 1; }
mkdir -p "$out" && : >"$out/summary.log"

status=0
step() { # name, most seconds, arguments for Python
    [[ $1 =~ ${STEPS:-.} ]] || return
    local began=$SECONDS left=$((budget - SECONDS)) result=skipped
    if ((left > 0)); then
        echo "== $1"
        timeout --kill-after 10 $((left < $2 ? left : $2)) "$python" "${@:3}" 2>&1 | tee "$out/$1.log"
        case ${PIPESTATUS[0]} in 0) result=passed ;; 124) result="timed out" ;; *) result=failed ;; esac
    fi
    [[ $result == passed ]] || status=1
    echo "$1: $result, $((SECONDS - began)) s" >>"$out/summary.log"
}

train() { # backend. The runs' losses should agree.
    step "train-$1" 90 -m pcfg_torch train neural "data.train=$corpus" data.split.dev=100 data.dev=null data.test=null \
        training.epochs=2 --device "$device" --backend "$1" "output=$out/neural-$1" --overwrite
}
corpus='${PCFG_DATA}/treebank/combined'
if ! "$python" -c 'from pcfg_torch.locations import data_folder as d; exit(not (d() / "treebank").is_dir())'; then
    echo "The Penn sample is missing (pcfg data get penn), so training reads a synthetic treebank."
    corpus=$out/demo.mrg
    "$python" -c 'import sys, pcfg_torch.demo as d; d.corpus.write(d.sample_treebank()["train"], sys.argv[1])' "$corpus"
fi
tests=$([[ $device == cuda* ]] && echo --cuda || echo tests/chart/test_devices.py)
charts=(-m experiments.benchmarks.charts --device "$device")

step check 180 -m pcfg_torch check --device "$device"
step tests 240 -m pytest -q --numprocesses auto --maxprocesses 12 "$tests"
step log-z 90 "${charts[@]}" --backend "$first" --only dense --only factored --only others "$@"
train "$first"

step headed 90 -m experiments.benchmarks.headed --device "$device" --backend "$first" "$@"
for backend in $backends; do
    step "log-z-$backend" 120 "${charts[@]}" --backend "$backend" --no-peers --only dense --only factored --only others
    train "$backend"
done
step queries 120 -m experiments.benchmarks.queries --device "$device" --backend "$first" --no-torch-struct
step neural-step 90 -m experiments.benchmarks.neural_step --device "$device"
step charts 180 "${charts[@]}" --only per-sentence --only growth --only precision --only corpus "$@"

cat "$out/summary.log"
exit $status
