#!/usr/bin/env bash
# Checks and times Surefoot on this machine's NVIDIA card, and packs the results to send back.
#
#   run.sh [DEVICE]     default: cuda
#
# It needs NVIDIA's driver, and NVRTC, the compiler that comes with a CUDA toolkit or with PyTorch's wheels. If there is
# none, it prints the pip command that puts one into this folder. It changes nothing outside this folder.
set -uo pipefail
cd "$(dirname "$0")" || exit
device=${1:-cuda} results=results-$(date +%Y%m%d-%H%M%S)
export SUREFOOT_CACHE=${SUREFOOT_CACHE:-$PWD/cache}
[ -d sample ] && export SAMPLE=sample

./gpu.sh ./surefoot "$device" "$results"
status=$?
[ -s "$results/bench.csv" ] || cat "$results/doctor.log"
nvidia-smi >"$results/nvidia-smi.txt" 2>&1
tar --create --gzip --exclude '*.safetensors' --file "$results.tar.gz" "$results"
echo "Please send back $PWD/$results.tar.gz"
exit $status
