#!/usr/bin/env bash
# All that only a GPU can show, most valuable first: pcfg check, the tests, training on each backend, the
# benchmarks. A step that fails or runs out of time does not stop the others.
#   [BUDGET=seconds] [OUT=folder] experiments/benchmarks/cuda.sh [--tn-pcfg CHECKOUT]
cd "$(dirname "$0")/../.." || exit 1
python=${PYTHON:-python} device=${DEVICE:-cuda} budget=${BUDGET:-1500} out=${OUT:-runs/cuda}
backends=${BACKENDS:-triton+graphs tensor triton tensor+graphs}
"$python" -c "import torch; torch.empty(1, device='$device')" 2>/dev/null || { echo "torch cannot use $device"; exit 1; }
mkdir -p "$out"

summary=() status=0
step() { # name, most seconds, arguments for Python
    local left=$((budget - SECONDS)) result=skipped
    if ((left > 0)); then
        echo "== $1"
        timeout --kill-after 10 $((left < $2 ? left : $2)) "$python" "${@:3}" 2>&1 | tee "$out/$1.log"
        case ${PIPESTATUS[0]} in 0) result=passed ;; 124) result="timed out" ;; *) result=failed ;; esac
    fi
    [[ $result == passed ]] || status=1
    summary+=("$1: $result")
}

step check 300 -m pcfg_torch check --device "$device"
step tests 300 -m pytest -q tests -k cuda

# Two epochs of the neural PCFG. Each run prints its loss and its words a second, and the losses should agree.
if ! "$python" -c 'from pcfg_torch.locations import data_folder as d; exit(not (d() / "treebank").is_dir())'; then
    echo "The Penn sample is missing (pcfg data get penn), so training reads a synthetic treebank."
    "$python" -c 'import sys, pcfg_torch.demo as d; d.corpus.write(d.sample_treebank()["train"], sys.argv[1])' "$out/demo.mrg"
    corpus=("data.train=$out/demo.mrg")
else
    corpus=('data.train=${PCFG_DATA}/treebank/combined')
fi
for backend in $backends reference; do
    step "train-$backend" 120 -m pcfg_torch train neural "${corpus[@]}" data.split.dev=100 data.dev=null data.test=null \
        training.epochs=2 --device "$device" --backend "$backend" "output=$out/neural-$backend" --overwrite
done

benchmark=(-m experiments.benchmarks.charts --device "$device")
for backend in $backends; do
    step "charts-$backend" 90 "${benchmark[@]}" --backend "$backend" --only dense --only factored "$@"
done
step charts 180 "${benchmark[@]}" "$@"
step queries 120 -m experiments.benchmarks.queries --device "$device" --no-torch-struct
step headed 90 -m experiments.benchmarks.headed --device "$device" "$@"
step neural-step 90 -m experiments.benchmarks.neural_step --device "$device"

printf '%s\n' "" "${summary[@]}" | tee "$out/summary.log"
exit $status
