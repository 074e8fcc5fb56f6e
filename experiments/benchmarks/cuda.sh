#!/usr/bin/env bash
# Every CUDA test and benchmark, within ten minutes. Arguments go to the benchmark: --tn-pcfg CHECKOUT.
# A step that fails or runs out of time does not stop the others.
cd "$(dirname "$0")/../.."
python=${PYTHON:-python}
"$python" -c 'import torch, sys; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU")' || exit 1

status=0
step() { timeout "$1" "$python" "${@:2}" || { echo "FAILED: ${*:2}"; status=1; }; }
benchmark=(-m experiments.benchmarks.charts --device cuda)

step 220 -m pytest -q tests -k cuda
step 130 "${benchmark[@]}" "$@"
for backend in tensor+graphs triton triton+graphs; do
    step 75 "${benchmark[@]}" --backend "$backend" --only dense --only factored "$@"
done
exit $status
